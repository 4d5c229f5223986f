// dispatch as a scatter: a team loads one token, and stores it in each of the token's rows. Every token is
// read once and every row written once, where a gather would read a token k times.
//
// Team n also clears the empty ones among the rows from n * k up to (n + 1) * k. So where padding makes more
// rows than visits, there are teams without a token.
#include "ops/experts/cuda/teams.cuh"

namespace gatherops {
namespace {

using namespace experts;

// The plan is read for kVisits visits and rows at a time.
template <class Share, int kVisits>
__global__ void __launch_bounds__(kThreads)
    dispatch_tokens(const __grid_constant__ Teams teams, const __grid_constant__ ExpertMove p) {
  const Member own = this_member(teams, p);
  if (!own.exists) return;
  const Share share(teams, own.lane);
  const auto token = share.load(own.in.tokens, own.team, own.team < teams.tokens);
  const uint32_t begin = own.team * teams.k.value(), end = begin + teams.k.value();
#pragma unroll 1
  for (uint32_t first = begin; first < end; first += kVisits) {
    uint32_t rows[kVisits], empty = 0;
#pragma unroll
    for (int j = 0; j < kVisits; ++j) {
      const uint32_t index = first + j < end ? first + j : Links::kPastAll;
      rows[j] = own.links.row_of(index);
      empty |= own.links.is_empty(index) << j;
    }
#pragma unroll
    for (const uint32_t row : rows) {
      if (row != Links::kNone) share.template store</*kStreams=*/true>(own.out.rows, row, token);
    }
#pragma unroll 1
    for (; empty; empty &= empty - 1) share.store(own.out.rows, first + __ffs(empty) - 1, {});
  }
}

template <class Share, int kVisits>
void dispatch(const Dispatch& p, Stream stream) {
  const Teams teams(p, std::max(p.tokens, ceil_div(p.rows, p.k)), Share::lanes(p.slice_bytes),
                    sizeof(typename Share::Word));
  launch(dispatch_tokens<Share, kVisits>, teams.grid(p.batch), stream, teams, p);
}

}  // namespace

void run(const Dispatch& p, Stream stream) {
  // Whole vectors would be no faster than words of 8 bytes.
  with_word(std::min(widest_word(p), 8),
            [&]<class Word>(Word) { dispatch<Share<Word, sizeof(Word) < 8 ? 8 : 4>, 4>(p, stream); });
}

}  // namespace gatherops
