/* Sorts the rows of a domain, and cuts them into chunks: the tasks that threads take. */
#pragma once

#include <stdint.h>

/* It ends where the next begins. If the domain is sorted by an index, the chunk has all rows that
 * name the targets in its range. */
typedef struct {
  int32_t first_row, first_block, first_target;
} chunk;

typedef struct {
  const int32_t *numbers; /* of the rows in their order, or NULL if they come so */
  const chunk *chunks;    /* with one more, for the ends */
  int32_t chunk_count, most_blocks;
} row_order;

/* The memory that `order_rows` needs, in int32 words. */
int64_t order_words(int64_t rows, int64_t targets, int32_t block_rows);

/* The sort is stable. `index` has been checked, or is NULL for rows that are not sorted. */
row_order order_rows(int32_t *memory, const int64_t *index, int32_t rows, int32_t targets,
                     int32_t block_rows, int32_t threads);
