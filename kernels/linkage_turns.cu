// Merges one at a time, cheapest first, with no word from the host: Müllner's generic algorithm.
//
// In a turn, the whole grid measures one query slot against every other, and finds the least bound in the
// ledger. The last block to finish joins the blocks' results. If the least bound is stale, its slot is the
// next query; otherwise that pair merges, and their union is. A grid of one block can take many turns.
#include "linkage.cuh"

// `state` holds these. EMPTIED is the slot whose costs the next scan of a matrix must fold into the query's,
// and `scratch` starts with that Merge. Two results of each block follow it.
enum State { DONE, QUERY, EMPTIED, TICKETS };

// `costs` is the condensed matrix, or null where the clusters are points. No merge is above `limit`.
__global__ void __launch_bounds__(256, 2)
    take_turns(int method, int form, int d, const double* rows, double* high, double* low, double* weight,
               double* share, i64* next, double* costs, i64 n, double* size, i64* nearest, double* cost, i64* checked,
               i64* changed, i64* pairs, double* heights, i64 stop, double limit, int n_turns, int* state,
               double* scratch) {
    const Cloud<double, i64> cloud = {method, form, d, rows, high, low, weight, share, next};
    Merge* const pending = reinterpret_cast<Merge*>(scratch);
    double* const results = scratch + sizeof(Merge) / sizeof(double);

    for (int turn = 0; turn < n_turns; ++turn) {
        __syncthreads();
        const i64 done = state[DONE], query = state[QUERY], emptied = state[EMPTIED];
        if (done >= stop && query < 0) return;
        Least found, bound;
        for (i64 other = grid_thread(); other < n; other += grid_threads()) {
            if (other == query || size[other] == 0) continue;
            bound.offer(cost[other], other);
            if (query < 0) continue;
            if (!costs) {
                found.offer(cloud.cost(query, other), other);
                continue;
            }
            double& entry = costs[pair_at(n, query, other)];
            if (emptied >= 0) entry = pending->cost(method, entry, costs[pair_at(n, emptied, other)], size[other]);
            found.offer(entry, other);
        }
        found.share_in_block();
        bound.share_in_block();

        if (gridDim.x > 1) {
            bool last = false;
            if (threadIdx.x == 0) {
                double* const own = results + 4 * blockIdx.x;
                own[0] = found.cost, own[1] = found.slot, own[2] = bound.cost, own[3] = bound.slot;
                __threadfence();
                last = atomicAdd(state + TICKETS, 1) == gridDim.x - 1;
                __threadfence();
            }
            if (!__syncthreads_or(last)) return;
            for (int block = threadIdx.x; block < gridDim.x; block += blockDim.x) {
                found.offer(__ldcg(results + 4 * block), i64(__ldcg(results + 4 * block + 1)));
                bound.offer(__ldcg(results + 4 * block + 2), i64(__ldcg(results + 4 * block + 3)));
            }
            found.share_in_block();
            bound.share_in_block();
        }

        // Every thread makes the same decision, and after a barrier one of them writes it down.
        const bool own_turn = query >= 0 && found.cost <= bound.cost;
        i64 a = own_turn ? query : bound.slot, b = -1;
        const double least = own_turn ? found.cost : bound.cost;
        const bool going = done < stop && least <= limit;
        if (going && (own_turn || changed[nearest[a]] <= checked[a])) b = own_turn ? found.slot : nearest[a];
        const Merge merge = {b < 0 ? 0 : size[a], b < 0 ? 0 : size[b], least};
        __syncthreads();
        if (b >= 0 && !costs) cloud.join(a, b, merge.size_a, merge.size_b, threadIdx.x, blockDim.x);
        if (threadIdx.x > 0) continue;
        if (query >= 0) nearest[query] = found.slot < 0 ? query : found.slot, cost[query] = found.cost, checked[query] = done;
        if (b >= 0) {
            pairs[2 * done] = a, pairs[2 * done + 1] = b, heights[done] = merge.between;
            size[a] = merge.size_a + merge.size_b, size[b] = 0;
            changed[a] = changed[b] = done + 1, nearest[a] = b;
            cost[a] = cost[b] = infinity<double>();
            *pending = merge;
        }
        state[DONE] = done + (b >= 0), state[QUERY] = going ? a : -1;
        state[EMPTIED] = b, state[TICKETS] = 0;
    }
}
