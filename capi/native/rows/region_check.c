/* Validates a region's record. Whatever passes runs without leaving its own memory. */
#include <string.h>

#include "region.h"
#include "steps.h"
#include "sweeps.h"

/* With these limits, no size in bytes overflows. */
enum { MAX_LINES = 1 << 22, MAX_COLUMNS = 1 << 24, MAX_DOMAINS = 256, MAX_OPERANDS = 1 << 16 };

typedef struct {
  region_parts parts;
  const char *data;
  const bytes *forms;
  uint64_t form_count, size;
  const sweep_step *tiles; /* that the step belongs to, or NULL */
} checker;

static bool has_words(const checker *check, uint64_t offset, uint64_t count) {
  return fits(offset, count, sizeof(uint32_t), check->forms->size);
}

/* Whether an offset is that of one of `count` units. */
static bool is_unit(uint32_t offset, uint32_t unit, uint64_t count) {
  return offset % unit == 0 && offset / unit < count;
}

static bool are_units(const checker *check, uint64_t offset, uint64_t count, uint32_t unit,
                      uint64_t unit_count) {
  if (!has_words(check, offset, count)) return false;
  const uint32_t *words = (const uint32_t *)(check->data + offset);
  for (uint64_t i = 0; i < count; i++) {
    if (!is_unit(words[i], unit, unit_count)) return false;
  }
  return true;
}

static bool are_lines(const checker *check, uint64_t offset, uint64_t count) {
  return are_units(check, offset, count, LINE_BYTES, check->parts.header->line_count);
}

static bool has_values(const checker *check, plan_constant values, uint64_t count) {
  return in_form(check->forms, check->form_count, values, count, check->size);
}

static uint64_t rounded_up(uint64_t count, uint64_t unit) {
  return (count + unit - 1) / unit * unit;
}

static bool valid_sums(const checker *check, const sweep_step *step) {
  uint64_t at = step->table, terms = 0;
  for (uint32_t i = 0; i < step->count; i++) {
    if (!are_lines(check, at, 1) || !has_words(check, at, 2)) return false;
    uint32_t counts = ((const uint32_t *)(check->data + at))[1], factors = 0;
    for (int degree = 1; degree <= 3; degree++) {
      terms += terms_with(counts, degree);
      factors += degree * terms_with(counts, degree);
    }
    at += 2 * sizeof(uint32_t);
    if (!are_lines(check, at, factors)) return false;
    at += factors * sizeof(uint32_t);
  }
  return has_values(check, step->values, terms);
}

static bool is_slot_or_line(const checker *check, uint32_t offset, bool is_slot) {
  return is_slot ? is_unit(offset, SLOT_BYTES, check->tiles->depth)
                 : is_unit(offset, LINE_BYTES, check->parts.header->line_count);
}

static bool valid_items(const checker *check, const sweep_step *step) {
  enum { WORDS = sizeof(tile_item) / sizeof(uint32_t) };
  _Static_assert(sizeof(tile_item) == sizeof(tile_term), "both have WORDS words");
  const uint64_t channels = (uint64_t)check->tiles->repeats * TILE_CHANNELS;
  uint64_t at = step->table, terms = 0;
  for (uint32_t i = 0; i < step->count; i++) {
    if (!has_words(check, at, WORDS)) return false;
    const tile_item *item = (const tile_item *)(check->data + at);
    const bool has_lines = item->kind == TILE_GIVE || item->kind == TILE_TAKE;
    if (item->kind > TILE_TAKE || (item->kind == TILE_TAKE) != !item->term_count ||
        !are_lines(check, item->lines, has_lines * channels) ||
        !is_slot_or_line(check, item->place, item->kind == TILE_SUM || item->kind == TILE_TAKE) ||
        !has_words(check, at, WORDS * (1 + (uint64_t)item->term_count))) {
      return false;
    }
    const tile_term *term = (const tile_term *)(item + 1);
    for (const tile_term *end = term + item->term_count; term < end; term++) {
      for (uint32_t f = 0; f < 3; f++) {
        if (term->own > 3 || !is_slot_or_line(check, term->factors[f], f < term->own)) return false;
      }
    }
    terms += item->term_count;
    at = (const char *)term - check->data;
  }
  return has_values(check, step->values, terms);
}

static bool valid_moved_lines(const checker *check, const sweep_step *step) {
  const uint64_t count = step->count;
  if (!check->tiles) {
    return !step->depth && are_lines(check, step->table, rounded_up(count, MOVE_GROUP));
  }
  return count % MOVE_GROUP == 0 && count + step->depth == count * check->tiles->repeats &&
         are_units(check, step->table, count, CELL_BYTES,
                   (uint64_t)check->tiles->depth * TILE_CHANNELS);
}

static bool names_rows_of(const checker *check, const region_band *band, const sweep_step *step,
                          const region_array *array) {
  if (step->index >= check->parts.header->index_count) return false;
  const region_index *index = &check->parts.indices[step->index];
  return index->domain == band->domain && index->target == array->domain;
}

static bool valid_move(const checker *check, const region_band *band, const sweep_step *step) {
  const region_header *header = check->parts.header;
  if (step->array >= header->array_count) return false;
  const region_array *array = &check->parts.arrays[step->array];
  if (!fits(step->column, (uint64_t)step->count + step->depth, 1, array->width) ||
      !valid_moved_lines(check, step)) {
    return false;
  }
  if (step->kind != SWEEP_GATHER && !array->is_table && array->place < header->input_count) {
    return false;
  }
  if (step->index == FIRST_ROW) return step->kind == SWEEP_GATHER;
  if (step->index == OWN_ROWS) return step->kind != SWEEP_SCATTER && array->domain == band->domain;
  if (step->kind == SWEEP_STORE) return false;
  /* A scatter adds whole vectors. */
  if (step->kind == SWEEP_SCATTER &&
      (!array->is_table || step->count * check->size % PLAN_ALIGNMENT)) {
    return false;
  }
  return names_rows_of(check, band, step, array);
}

static bool valid_chosen(const checker *check, const region_band *band, const sweep_step *step) {
  if (step->array >= check->parts.header->array_count || step->column) return false;
  const region_array *array = &check->parts.arrays[step->array];
  const uint64_t count = step->count, depth = step->depth;
  return names_rows_of(check, band, step, array) &&
         rounded_up(count, CHOSEN_PANEL_BYTES / check->size) * depth <= array->width &&
         are_lines(check, step->table, step->repeats * (depth + count));
}

/* What it skips only computes. */
static bool valid_pieces(const checker *check, const region_band *band, const sweep_step *step) {
  const uint64_t count = step->count, pieces = step->depth;
  const sweep_step *end = check->parts.steps + band->first_step + band->step_count;
  if (!pieces || pieces > MAX_PIECES || count % PIECE_PANEL || step->repeats >= end - step) {
    return false;
  }
  for (const sweep_step *next = step + 1; next <= step + step->repeats; next++) {
    if (next->kind != SWEEP_DENSE && next->kind != SWEEP_SUMS && next->kind != SWEEP_MAP) {
      return false;
    }
  }
  return are_lines(check, step->table, 3 + count) &&
         has_values(check, step->values, pieces * count * PIECE_TERMS) &&
         has_values(check, step->biases, 4 * pieces);
}

static bool valid_step(const checker *check, const region_band *band, const sweep_step *step) {
  const uint64_t count = step->count, depth = step->depth;
  if (count > MAX_LINES || depth > MAX_LINES) return false;
  switch (step->kind) {
    case SWEEP_DENSE:
      return depth && are_lines(check, step->table, step->repeats * (depth + count)) &&
             has_values(check, step->values, rounded_up(count, SWEEP_PANEL) * depth) &&
             has_values(check, step->biases, count);
    case SWEEP_SUMS:
      return valid_sums(check, step);
    case SWEEP_MAP:
      return step->op < MAP_OPS && depth >= 1 && depth <= 3 &&
             are_lines(check, step->table, count * (depth + 1));
    case SWEEP_GATHER:
    case SWEEP_STORE:
    case SWEEP_SCATTER:
      return valid_move(check, band, step);
    case SWEEP_CHOSEN:
      return valid_chosen(check, band, step);
    case SWEEP_PIECES:
      return valid_pieces(check, band, step);
    case SWEEP_SAVE:
    case SWEEP_RESTORE:
      return are_lines(check, step->table, count) &&
             fits(step->column, count, 1,
                  step->op ? band->held_lines : check->parts.domains[band->domain].kept_lines);
    default:
      return step->kind == SWEEP_BARRIER;
  }
}

/* The steps that it holds are there. They run just when it does. */
static bool valid_tiles(const checker *outer, const region_band *band, const sweep_step *tiles) {
  checker check = *outer;
  check.tiles = tiles;
  const uint64_t lines = rounded_up((uint64_t)tiles->depth * SLOT_BYTES, LINE_BYTES) / LINE_BYTES;
  if (!tiles->repeats || tiles->repeats > MAX_LINES ||
      !fits(tiles->column, lines, 1, check.parts.header->line_count)) {
    return false;
  }
  uint32_t moves = 0;
  for (const sweep_step *step = tiles + 1; step <= tiles + tiles->count; step++) {
    const bool is_move = step->kind == SWEEP_GATHER || step->kind == SWEEP_SCATTER;
    if (memcmp(step->needs, tiles->needs, sizeof step->needs) ||
        !(is_move ? valid_move(&check, band, step)
                  : step->kind == SWEEP_ITEMS && valid_items(&check, step))) {
      return false;
    }
    moves += is_move;
  }
  return moves <= MAX_TILE_MOVES;
}

static bool valid_band(const checker *check, const region_band *band) {
  const region_header *header = check->parts.header;
  if (band->domain >= header->domain_count || band->held_lines > MAX_LINES ||
      !fits(band->first_step, band->step_count, 1, header->step_count)) {
    return false;
  }
  for (uint32_t i = 0; i < band->step_count; i++) {
    const sweep_step *step = &check->parts.steps[band->first_step + i];
    if (step->kind == SWEEP_TILES) {
      if (step->count >= band->step_count - i || !valid_tiles(check, band, step)) return false;
      i += step->count;
    } else if (!valid_step(check, band, step)) {
      return false;
    }
  }
  return true;
}

static bool valid_storage(const region_parts *parts) {
  const region_header *header = parts->header;
  for (uint32_t i = 0; i < header->index_count; i++) {
    const region_index *index = &parts->indices[i];
    if (index->operand >= header->input_count || index->domain >= header->domain_count ||
        index->target >= header->domain_count) {
      return false;
    }
  }
  for (uint32_t i = 0; i < header->domain_count; i++) {
    const region_domain *domain = &parts->domains[i];
    if (domain->table_columns > MAX_COLUMNS || domain->kept_lines > MAX_LINES) return false;
    if (domain->order == OWN_ROWS) continue;
    if (domain->order >= header->index_count || parts->indices[domain->order].domain != i) {
      return false;
    }
  }
  for (uint32_t i = 0; i < header->array_count; i++) {
    const region_array *array = &parts->arrays[i];
    if (array->domain >= header->domain_count || array->width > MAX_COLUMNS) return false;
    if (array->is_table
            ? !fits(array->place, array->width, 1, parts->domains[array->domain].table_columns)
            : array->place >= header->input_count + header->result_count) {
      return false;
    }
  }
  return true;
}

bool region_is_valid(const char *record, size_t size, const bytes *forms, size_t form_count) {
  const region_header *header = (const region_header *)record;
  if (size < sizeof *header || !is_real(header->dtype) || header->line_count < FIXED_LINES ||
      header->line_count > MAX_LINES || header->domain_count > MAX_DOMAINS ||
      header->input_count > MAX_OPERANDS || header->result_count > MAX_OPERANDS ||
      size < sizeof *header + (uint64_t)header->domain_count * sizeof(region_domain) +
                 (uint64_t)header->index_count * sizeof(region_index) +
                 (uint64_t)header->array_count * sizeof(region_array) +
                 (uint64_t)header->band_count * sizeof(region_band) +
                 (uint64_t)header->step_count * sizeof(sweep_step)) {
    return false;
  }
  const checker check = {parts_of(record), (const char *)forms->data, forms,
                         form_count,       real_size(header->dtype),  NULL};
  if (!valid_storage(&check.parts)) return false;
  for (uint32_t i = 0; i < header->band_count; i++) {
    if (!valid_band(&check, &check.parts.bands[i])) return false;
  }
  return true;
}
