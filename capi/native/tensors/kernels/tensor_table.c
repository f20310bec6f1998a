/* The tensor kernels. They are compiled for each instruction set and real kind, as TABLE_NAME. */
#include "attention.h"
#include "contract.h"
#include "conv.h"
#include "conversions.h"
#include "depthwise.h"
#include "dots.h"
#include "planes.h"
#include "ranking.h"
#include "running.h"
#include "trees.h"

const tensor_kernels TABLE_NAME = {
    .lanes = LANES,
    .attention = attention_run,
    .planes = {{plane_0_0, plane_0_1}, {plane_1_0, plane_1_1}},
    .conversion_for = conversion_for,
    .contract = contract_run,
    .gaps = gaps_run,
    .lone_row = lone_row_run,
    .dots = dots_run,
    .conv = conv_run,
    .forest = forest_run,
    .stacks = stacks_run,
    .abreast = abreast_run,
    .ranking = ranking_run,
    .running_for = running_for,
};
