/* Runs a llama.cpp sampler chain that begins with top_k over only the highest logits.
 *
 * It is a quicker way to the token that shortlist.py leads to, and top_k.py calls it. It needs no
 * header of Python's or of llama.cpp's, and its loops are written for a compiler to vectorize.
 *
 * The logits are read once, in tiles whose lanes interleave. A peak is the highest logit of a lane,
 * and the peaks fold into columns. The columns give a floor, and lead back to what reaches it.
 * Neighbouring ids, which may all be likely, are in different columns, so the floor is a tight one.
 */

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { LANES = 16, TILE = 16 * LANES, COLUMNS = 256, AHEAD = 8, ROOM = 512, NO_SHORTLIST = -1 };

/* llama.h's llama_token_data, llama_token_data_array and llama_sampler_apply. */
typedef struct { int32_t id; float logit, p; } Candidate;
typedef struct { Candidate *data; size_t size; int64_t selected; bool sorted; } Candidates;
typedef void Apply(void *chain, Candidates *candidates);

/* Indexes into an array. A list that is full has lost some. */
typedef struct { int count, at[ROOM]; } List;

/* Not fmaxf, which few compilers vectorize. A NaN in `logit` is passed over all the same. */
static float higher(float peak, float logit) { return logit > peak ? logit : peak; }

/* The logits of a large batch are in no cache. A tile's row is as long as a cache line. */
static void prefetch(const float *tile) {
    for (int at = 0; at < TILE; at += LANES) __builtin_prefetch(tile + at);
}

static void find_peaks(const float *restrict tile, float *restrict peaks) {
    for (int lane = 0; lane < LANES; lane++) {
        float peak = -INFINITY;
        for (int at = 0; at < TILE; at += LANES) peak = higher(peak, tile[at + lane]);
        peaks[lane] = peak;
    }
}

static void fold(const float *restrict peaks, int count, float *restrict columns) {
    for (int at = 0; at < COLUMNS; at++) columns[at] = -INFINITY;
    for (int row = 0; row < count; row += COLUMNS) {
        const int width = count - row < COLUMNS ? count - row : COLUMNS;
        for (int at = 0; at < width; at++) columns[at] = higher(columns[at], peaks[row + at]);
    }
}

/* Every float, in rising order. The lowest ranks and the highest are NaNs. */
static float of_rank(uint32_t rank) {
    const uint32_t bits = rank >> 31 ? rank ^ 0x80000000 : ~rank;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Bisect for a logit that `wanted` columns reach. It is not finite if too few have one that is. */
static float find_floor(const float *columns, int wanted) {
    uint32_t rank = 0;
    for (uint32_t bit = 0x80000000; bit; bit >>= 1) {
        const float floor = of_rank(rank | bit);
        int reaching = 0;
        for (int at = 0; at < COLUMNS; at++) reaching += columns[at] >= floor;
        if (reaching == wanted) return floor;
        if (reaching > wanted) rank |= bit;
    }
    return of_rank(rank);
}

/* Add each index of a range whose value reaches the floor, with no branch to mispredict. */
static void collect(List *list, const float *values, int first, int end, int step, float floor) {
    int count = list->count;
    for (int at = first; at < end && count < ROOM; at += step) {
        list->at[count] = at;
        count += values[at] >= floor;
    }
    list->count = count;
}

/* List the `wanted` highest logits and a few more, and return the floor that they reach. */
static float find_highest(List *ids, const float *logits, int size, int wanted) {
    const int tiles = size / TILE;
    float columns[COLUMNS], *peaks = malloc(tiles * LANES * sizeof *peaks);
    if (!peaks) return NAN;
    for (int tile = 0; tile < tiles; tile++) {
        if (tile + AHEAD < tiles) prefetch(logits + (tile + AHEAD) * TILE);
        find_peaks(logits + tile * TILE, peaks + tile * LANES);
    }
    fold(peaks, tiles * LANES, columns);
    const float floor = find_floor(columns, wanted);

    List high_columns, high_peaks;
    high_columns.count = high_peaks.count = ids->count = 0;
    collect(&high_columns, columns, 0, COLUMNS, 1, floor);
    for (int each = 0; each < high_columns.count; each++)
        collect(&high_peaks, peaks, high_columns.at[each], tiles * LANES, COLUMNS, floor);
    for (int each = 0; each < high_peaks.count; each++) {
        const int start = high_peaks.at[each] / LANES * TILE, lane = high_peaks.at[each] % LANES;
        collect(ids, logits, start + lane, start + TILE, LANES, floor);
    }
    collect(ids, logits, tiles * TILE, size, 1, floor);
    free(peaks);
    return floor;
}

/* Sort by counting, which has no branch to mispredict, and say whether no two logits are equal.
 * The order in which llama.cpp's top_k leaves equal ones depends on all the others. */
static bool sort(Candidate *sorted, const List *ids, const float *logits) {
    const int count = ids->count;
    float listed[ROOM];
    for (int each = 0; each < count; each++) listed[each] = logits[ids->at[each]];
    int ordered_pairs = 0;
    for (int each = 0; each < count; each++) {
        int place = 0;
        for (int other = 0; other < count; other++) place += listed[other] > listed[each];
        sorted[place] = (Candidate){ids->at[each], listed[each], 0};
        ordered_pairs += place;
    }
    return ordered_pairs == count * (count - 1) / 2;
}

static int by_id(const void *one, const void *other) {
    return ((const Candidate *)one)->id - ((const Candidate *)other)->id;
}

/* The chain's choice, or the likeliest token if its settings overflow and leave none. */
static int32_t choose(Apply *apply, void *chain, Candidate *sorted, int count, bool penalises) {
    const int32_t likeliest = sorted[0].id;
    /* A penalty can make a tie, which the order of the ids then breaks. */
    if (penalises) qsort(sorted, count, sizeof *sorted, by_id);
    Candidates left = {sorted, count, -1, !penalises};
    apply(chain, &left);
    if (left.selected < 0 || left.selected >= (int64_t)left.size) return likeliest;
    return left.data[left.selected].logit > -INFINITY ? left.data[left.selected].id : likeliest;
}

/* Draw a token, or leave the chain untouched and return NO_SHORTLIST.
 *
 * `penalised` has, once each, the ids whose logits the chain may change ahead of its top_k.
 */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
__attribute__((flatten, target_clones("avx2", "default")))
#endif
int32_t stopwhen_draw(Apply *apply, void *chain, const float *logits, int size, int top_k,
                      const int32_t *penalised, int penalised_count) {
    if (top_k > COLUMNS - penalised_count) return NO_SHORTLIST;
    List ids;
    const float floor = find_highest(&ids, logits, size, top_k + penalised_count);
    if (!isfinite(floor) || ids.count + penalised_count >= ROOM) return NO_SHORTLIST;
    for (int each = 0; each < penalised_count; each++) {
        const int id = penalised[each];
        if (0 <= id && id < size && logits[id] < floor) ids.at[ids.count++] = id;
    }
    Candidate sorted[ROOM];
    if (!sort(sorted, &ids, logits)) return NO_SHORTLIST;
    return choose(apply, chain, sorted, ids.count, penalised_count > 0);
}
