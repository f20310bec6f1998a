#include "chunks.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* What a chunk holds between its phases should stay in the second cache. */
enum { LEAST_BLOCKS = 4, MOST_BLOCKS = 9 };
/* The chunks in the last so many blocks are half as large, so that threads finish together. */
enum { LAST_BLOCKS = 18 };

static int64_t most_chunks(int64_t rows, int32_t block_rows) { return rows / (block_rows / 3) + 2; }

/* For rows that are not sorted. A few are cut finer than a block, so that threads share them
 * evenly. */
static int32_t rows_of_chunk(int32_t rows, int32_t block_rows, int32_t threads) {
  const int64_t third = block_rows / 3, round = (int64_t)threads * block_rows;
  const int64_t chunks = (rows + round - 1) / round * threads;
  return rows && threads > 1 ? (rows + chunks * third - 1) / (chunks * third) * third : block_rows;
}

int64_t order_words(int64_t rows, int64_t targets, int32_t block_rows) {
  return most_chunks(rows, block_rows) * (int64_t)(sizeof(chunk) / sizeof(int32_t)) + targets + 1 +
         rows;
}

/* Sets where each target's rows end. Returns false, and leaves `numbers`, if they come sorted. */
static bool sort(const int64_t *index, int32_t rows, int32_t targets, int32_t *ends,
                 int32_t *numbers) {
  bool is_sorted = true;
  memset(ends, 0, (targets + (size_t)1) * sizeof *ends);
  for (int32_t row = 0; row < rows; row++) {
    ends[index[row] + 1]++;
    is_sorted &= !row || index[row - 1] <= index[row];
  }
  for (int32_t target = 0; target < targets; target++) ends[target + 1] += ends[target];
  if (is_sorted) {
    memmove(ends, ends + 1, targets * sizeof *ends);
  } else {
    for (int32_t row = 0; row < rows; row++) numbers[ends[index[row]]++] = row;
  }
  return !is_sorted;
}

/* Of the targets after which a chunk may end, the one that fills its last block best. */
static int32_t last_target(const int32_t *ends, int32_t targets, chunk start, int32_t block_rows) {
  const int32_t divisor = ends[targets - 1] - start.first_row < LAST_BLOCKS * block_rows ? 2 : 1;
  int32_t best = -1, least_spare = block_rows;
  for (int32_t target = start.first_target; target < targets; target++) {
    int32_t rows = ends[target] - start.first_row,
            spare = (block_rows - rows % block_rows) % block_rows;
    if (rows > MOST_BLOCKS / divisor * block_rows && best >= 0) break;
    if (rows + spare >= LEAST_BLOCKS / divisor * block_rows && spare < least_spare) {
      best = target;
      least_spare = spare;
    }
  }
  return best >= 0 ? best : targets - 1;
}

row_order order_rows(int32_t *memory, const int64_t *index, int32_t rows, int32_t targets,
                     int32_t block_rows, int32_t threads) {
  const int32_t step = rows_of_chunk(rows, block_rows, threads);
  chunk *next = (chunk *)memory;
  int32_t *ends = (int32_t *)(next + most_chunks(rows, block_rows)), *numbers = ends + targets + 1;
  row_order order = {.chunks = next};
  if (index && sort(index, rows, targets, ends, numbers)) order.numbers = numbers;
  for (*next = (chunk){0}; next->first_row < rows || next->first_target < targets; next++) {
    int32_t end = rows - next->first_row < step ? rows : next->first_row + step;
    int32_t last = index ? last_target(ends, targets, *next, block_rows) : -1;
    if (index) end = ends[last];
    int32_t blocks = (end - next->first_row + block_rows - 1) / block_rows;
    next[1] = (chunk){end, next->first_block + blocks, last + 1};
    if (blocks > order.most_blocks) order.most_blocks = blocks;
    order.chunk_count++;
  }
  return order;
}
