// Each query cluster's nearest candidate: screened by the clusters' centres in float16, settled in float64.
//
// Every method's cost is at least the distance between the centres over the mean of their weights. Centres
// are shifted, scaled, clamped, which only shortens distances, and rounded to x and y, which moves them by
// known lengths ex and ey. With s = 1/128, a squared cost below t therefore needs
//     |x - y|^2 < (1 + s) t (wx + wy) / 2 + 2 (1 + 1/s) (ex^2 + ey^2),
// and a Manhattan or Chebyshev cost needs |x - y| < t + ex + ey. Each side's own terms, less what float32
// sums can lose, make its `offset`. The pairs that pass get their exact cost, which lowers t.
//
// A block owns ROWS queries. It visits tiles of candidates outwards from its own place in the spatial order,
// and skips those whose box is out of every query's reach. Nothing is atomic, so results repeat.
#include "linkage.cuh"
#include "plain_tile.cuh"
#include "tensor_tile.cuh"

constexpr float SPARE = 1.0f / 128;
// Times any weight, this is above every screened distance.
constexpr double NO_LIMIT = 0x1p100;
// The tiles that set the first limits, before any box is tested.
constexpr int HOME_TILES = 8;

struct alignas(16) Record {
    float offset, weight;
    int group, slot;
};

__device__ __forceinline__ float screen_error(int depth) { return 2 * tensor_error(depth) + 0x1p-21f; }

// A warp writes one row of `values`, times `factor`, and its record. The last slot repeats to fill `padded`.
__global__ void pack_centres(int form, int d, const double* high, const double* low, const double* weight,
                             const i64* group, const double* shift, double scale, const i64* slots, i64 count,
                             i64 padded, float factor, int depth, half* values, float* records) {
    // Doubled, the first still fits float16. Values below the second are subnormal there, and are dropped.
    constexpr double LARGEST = 0x1p14, SMALLEST = 0x1p-14;
    const i64 row = grid_thread() / WARP;
    if (row >= padded) return;
    const i64 slot = slots[min(row, count - 1)];
    double length = 0, error = 0;
    for (int c = lane_index(); c < depth; c += WARP) {
        const double centred = c < d ? (high[slot * d + c] - shift[c] + low[slot * d + c]) * scale : 0;
        const double x = fmax(-LARGEST, fmin(centred, LARGEST));
        const float rounded = fabs(x) < SMALLEST ? 0 : to_float(to_half(float(x)));
        values[row * depth + c] = to_half(rounded * factor);
        length = add_gap(form, length, rounded);
        error = add_gap(form, error, x - rounded);
    }
    length = warp_sum(length);
    error = form == CHEBYSHEV ? warp_max(error) : warp_sum(error);
    const double offset = form < MANHATTAN ? length * (1 - screen_error(depth)) - (4 + 2 / SPARE) * error
                                           : -(1 + SPARE) * error - 0x1p-40 * length;
    if (lane_index() == 0)
        reinterpret_cast<Record*>(records)[row] = {__double2float_rd(offset - 0x1p-60), float(weight[slot]),
                                                   int(group[slot]), int(slot)};
}

// A thread bounds one column of one tile of `height` slots, as boxes[side][column][tile]. Column d is the
// group. The sides of a centre's column move out far enough to hold high + low.
__global__ void bound_tiles(int d, const double* high, const i64* group, const i64* slots, i64 count, int height,
                            i64 n_tiles, double* boxes) {
    const i64 tile = grid_thread() / (d + 1);
    const int c = grid_thread() % (d + 1);
    if (tile >= n_tiles) return;
    double least = infinity<double>(), most = -least;
    for (i64 at = tile * height; at < min((tile + 1) * height, count); ++at) {
        const double value = c < d ? high[slots[at] * d + c] : double(group[slots[at]]);
        least = fmin(least, value), most = fmax(most, value);
    }
    const double ulps = c < d ? 0x1p-51 : 0;
    boxes[c * n_tiles + tile] = least - ulps * fabs(least);
    boxes[(d + 1 + c) * n_tiles + tile] = most + ulps * fabs(most);
}

// The two tiles behind one face. `start(tile, put)` calls put(i, j, value) with what each sum starts from.
struct TensorScreen : TensorTile<1> {
    static constexpr int RESIDENT = 2;

    template <typename RowA, typename RowB, typename Start, typename Finish>
    __device__ __forceinline__ void screen(int, int depth, int n_tiles, RowA a, RowB b, Start start, Finish finish) {
        auto set = [&](int i, int j, float value) { at(i, j) = value; };
        sweep(dynamic_shared<half>(), depth, n_tiles, a, b, [&](int tile) { start(tile, set); }, finish);
    }
};

template <typename Term>
struct PlainScreen : PlainTile<float> {
    static constexpr int RESIDENT = 1;

    template <typename RowA, typename RowB, typename Start, typename Finish>
    __device__ __forceinline__ void screen(int d, int, int n_tiles, RowA a, RowB b, Start start, Finish finish) {
        __shared__ Stage stage;
#pragma unroll 1
        for (int tile = 0; tile < n_tiles; ++tile) {
            compute<Term>(stage, d, [&](int r, int c) { return to_float(a(r)[c]); },
                          [&](int r, int c) { return to_float(b(tile, r)[c]); });
            start(tile, [&](int i, int j, float first) { at(i, j) += first; });
            finish(tile);
        }
    }
};

// Tells whether a query box and a candidate box may hold two clusters of different groups within `reach`.
__device__ __forceinline__ bool within_reach(int form, int d, const double* a, i64 n_a, const double* b, i64 n_b,
                                             double reach) {
    const double *a_most = a + (d + 1) * n_a, *b_most = b + (d + 1) * n_b;
    double total = 0;
    for (int c = 0; c < d; ++c)
        total = add_gap(form, total, fmax(fmax(a[c * n_a] - b_most[c * n_b], b[c * n_b] - a_most[c * n_a]), 0.0));
    return total < reach && (a[d * n_a] != b_most[d * n_b] || b[d * n_b] != a_most[d * n_a]);
}

// `cost` holds each query's limit on entry. A query with nothing below it gets itself as `nearest`.
template <typename Tile>
__global__ void __launch_bounds__(Tile::THREADS, Tile::RESIDENT)
    search_points(int method, int form, int d, const double* rows, const double* high, const double* low,
                  const double* weight, const double* share, const i64* next, double scale, int depth,
                  const half* query_values, const float* query_records, const double* query_boxes, i64 n_queries,
                  const half* values, const float* records, const double* boxes, int n_tiles, const i64* homes,
                  int first_block, i64* nearest, double* cost) {
    constexpr int PER_ROW = Tile::PER_ROW, PER_COLUMN = Tile::PER_COLUMN, WARPS = Tile::THREADS / WARP;
    // Each thread's own copy of its rows' results, here because it is indexed at run time.
    __shared__ double best[PER_ROW][Tile::THREADS], reaches[WARPS];
    __shared__ int found[PER_ROW][Tile::THREADS], listed[Tile::THREADS], counts[WARPS];
    __shared__ Record queries[Tile::ROWS];

    const Cloud<const double, const i64> cloud = {method, form, d, rows, high, low, weight, share, next};
    const int block = first_block + blockIdx.x, me = threadIdx.x;
    const i64 top = i64(block) * Tile::ROWS, n_blocks = (n_queries + Tile::ROWS - 1) / Tile::ROWS;
    for (int r = me; r < Tile::ROWS; r += Tile::THREADS) queries[r] = reinterpret_cast<const Record*>(query_records)[top + r];
    __syncthreads();
    auto candidate = [&](int tile, int j) -> const Record& {
        return reinterpret_cast<const Record*>(records)[i64(listed[tile]) * Tile::COLUMNS + Tile::column(j)];
    };

    Tile tile;
    float half_limit[PER_ROW], bar[PER_ROW];
    auto set_limit = [&](int i, double limit) {
        const Record query = queries[Tile::row(i)];
        const double scaled = fmin(form < MANHATTAN ? limit * scale * scale : limit * scale, NO_LIMIT);
        half_limit[i] = float(scaled) * (0.5f + 0.5f * SPARE) * (1 + screen_error(depth));
        bar[i] = top + Tile::row(i) < n_queries ? half_limit[i] * query.weight - query.offset : -infinity<float>();
    };
#pragma unroll
    for (int i = 0; i < PER_ROW; ++i) {
        found[i][me] = queries[Tile::row(i)].slot;
        best[i][me] = top + Tile::row(i) < n_queries ? cost[found[i][me]] : 0;
        set_limit(i, best[i][me]);
    }

    auto start = [&](int t, auto put) {
#pragma unroll
        for (int j = 0; j < PER_COLUMN; ++j) {
            const float2 terms = *reinterpret_cast<const float2*>(&candidate(t, j));
#pragma unroll
            for (int i = 0; i < PER_ROW; ++i) put(i, j, fmaf(-half_limit[i], terms.y, terms.x));
        }
    };
    auto finish = [&](int t) {
        bool any = false;
#pragma unroll
        for (int i = 0; i < PER_ROW; ++i) {
            float least = tile.at(i, 0);
#pragma unroll
            for (int j = 1; j < PER_COLUMN; ++j) least = fminf(least, tile.at(i, j));
            any |= least < bar[i];
        }
        if (!__any_sync(ALL_LANES, any)) return;

        // Bit 8 (j % 8) + i of word j / 8 marks a pair that passed.
        u64 passed[2] = {0, 0};
#pragma unroll
        for (int j = 0; j < PER_COLUMN; ++j) {
            const int group = candidate(t, j).group;
#pragma unroll
            for (int i = 0; i < PER_ROW; ++i)
                passed[j / 8] |= u64(tile.at(i, j) < bar[i] && queries[Tile::row(i)].group != group) << (j % 8 * 8 + i);
        }
        bool improved = false;
        for (u64 now = passed[0], later = passed[1], base = 0; now | later; now &= now - 1) {
            if (!now) now = later, later = 0, base = 64;
            const int bit = base + __ffsll(now) - 1, i = bit % 8, slot = candidate(t, bit / 8).slot;
            const double exact = cloud.cost(queries[Tile::row(i)].slot, slot);
            if (exact < best[i][me]) best[i][me] = exact, found[i][me] = slot, improved = true;
        }
        if (!__any_sync(ALL_LANES, improved)) return;
#pragma unroll
        for (int i = 0; i < PER_ROW; ++i) {
            warp_argmin<Tile::SHARING_LANES>(best[i][me], found[i][me]);
            set_limit(i, best[i][me]);
        }
    };

    const int home = min(int(homes[min(top + Tile::ROWS / 2, n_queries - 1)] / Tile::COLUMNS), n_tiles - 1);
    for (int first = 0, end = HOME_TILES; first < n_tiles; first = end, end += Tile::THREADS) {
        double reach = 0;
#pragma unroll 1
        for (int i = 0; i < PER_ROW; ++i)
            reach = fmax(reach, best[i][me] * (weight[queries[Tile::row(i)].slot] + 1) / 2);
        reach = warp_max(reach);
        if (lane_index() == 0) reaches[warp_index()] = reach;
        __syncthreads();
        for (int warp = 0; warp < WARPS; ++warp) reach = fmax(reach, reaches[warp]);

        const int step = first + me, own = (home + (step % 2 ? n_tiles - (step + 1) / 2 : step / 2)) % n_tiles;
        const bool wanted =
            step < min(end, n_tiles) && within_reach(form, d, query_boxes + block, n_blocks, boxes + own, n_tiles, reach);
        const u32 votes = __ballot_sync(ALL_LANES, wanted);
        if (lane_index() == 0) counts[warp_index()] = __popc(votes);
        __syncthreads();
        int place = rank_in(votes), n_listed = 0;
        for (int warp = 0; warp < WARPS; ++warp) {
            place += warp < warp_index() ? counts[warp] : 0;
            n_listed += counts[warp];
        }
        if (wanted) listed[place] = own;
        __syncthreads();
        tile.screen(
            d, depth, n_listed, [&](int r) { return query_values + (top + r) * depth; },
            [&](int t, int r) { return values + (i64(listed[t]) * Tile::COLUMNS + r) * depth; }, start, finish);
    }

#pragma unroll 1
    for (int i = 0; i < PER_ROW; ++i)
        if (me % Tile::SHARING_LANES == 0 && top + Tile::row(i) < n_queries) {
            const int slot = queries[Tile::row(i)].slot;
            nearest[slot] = found[i][me], cost[slot] = best[i][me];
        }
}

// A warp merges one pair.
__global__ void join_points(int method, int form, int d, const double* rows, double* high, double* low, double* weight,
                            double* share, i64* next, const double* size, const i64* kept, const i64* emptied,
                            i64 n_pairs) {
    const Cloud<double, i64> cloud = {method, form, d, rows, high, low, weight, share, next};
    const i64 pair = grid_thread() / WARP;
    if (pair < n_pairs) cloud.join(kept[pair], emptied[pair], size[kept[pair]], size[emptied[pair]], lane_index(), WARP);
}

// One warp merges all the pairs in order, and keeps the sizes.
__global__ void join_in_order(int method, int form, int d, const double* rows, double* high, double* low, double* weight,
                              double* share, i64* next, double* size, const i64* kept, const i64* emptied, i64 n_pairs) {
    const Cloud<double, i64> cloud = {method, form, d, rows, high, low, weight, share, next};
    for (i64 pair = 0; pair < n_pairs; ++pair) {
        const i64 a = kept[pair], b = emptied[pair];
        cloud.join(a, b, size[a], size[b], lane_index(), WARP);
        __syncwarp();
        if (lane_index() == 0) size[a] += size[b], size[b] = 0;
        __syncwarp();
    }
}
