/* Runs one band of a region, on any number of threads and with the same bits. */
#pragma once

#include "chunks.h"
#include "region.h"
#include "sweep_kernels.h"

typedef struct {
  int32_t rows;
  row_order order;
  char *tables, *kept;
} bound_domain;

/* A call of a region, with its operands checked and its memory found. */
typedef struct {
  region_parts parts;
  const bytes *forms;
  const sweep_kernels *kernels;
  const region_operand *operands;
  const bound_domain *domains;
  ptrdiff_t size; /* of a real */
  int32_t block_rows, threads;
  uint32_t wanted[2];
} region_call;

ferrule_status run_band(const region_call *call, const region_band *band);
