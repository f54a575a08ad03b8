#include <goccl/goccl.h>

using namespace goccl;

enum Step : u32 { loadReduce, store, reduceInto };

// Takes one step on packs from first to end: between the channel and the same packs of mine.
template <class T, class Op, int Width>
__global__ void packs(SwitchChannel channel, Pack<T, Width>* mine, u64 first, u64 end, u32 step) {
  aliasFence();  // orders the copies that filled the memory before the switch's accesses
  for (u64 i = first + thisGrid().id; i < end; i += thisGrid().count) {
    if (step == loadReduce) mine[i] = channel.loadReduce<Op, T, Width>(i);
    if (step == store) channel.store(i, mine[i]);
    if (step == reduceInto) channel.reduce<Op>(i, mine[i]);
  }
  aliasFence();  // orders the switch's accesses before the copies that read the memory
}
