// The cooperative groups that kernels use most: a block, and its tiles within one warp.

namespace cooperative_groups {

struct thread_block {
  static void sync() { __syncthreads(); }
  static unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned num_threads() { return size(); }
  static unsigned thread_rank() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 dim_threads() { return blockDim; }
};

template <unsigned Size> struct thread_block_tile {
  static_assert(Size <= 32, "the emulator has no tiles that are larger than a warp");
  static unsigned size() { return Size; }
  static unsigned num_threads() { return Size; }
  static unsigned thread_rank() { return thread_block::thread_rank() % Size; }
  static unsigned meta_group_rank() { return thread_block::thread_rank() / Size; }
  static unsigned meta_group_size() { return (thread_block::size() + Size - 1) / Size; }
  static unsigned mask() { return ~0u >> (32 - Size) << (meta_group_rank() * Size % 32); }
  static void sync() { __syncwarp(mask()); }
  template <class T> static T shfl(T value, int lane) { return __shfl_sync(mask(), value, lane, Size); }
  template <class T> static T shfl_up(T value, int by) { return __shfl_up_sync(mask(), value, by, Size); }
  template <class T> static T shfl_down(T value, int by) { return __shfl_down_sync(mask(), value, by, Size); }
  template <class T> static T shfl_xor(T value, int bits) { return __shfl_xor_sync(mask(), value, bits, Size); }
};

inline thread_block this_thread_block() { return {}; }
template <unsigned Size, class Group> thread_block_tile<Size> tiled_partition(const Group&) { return {}; }
template <class Group> void sync(const Group& group) { group.sync(); }

}  // namespace cooperative_groups
