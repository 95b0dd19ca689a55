// Marks formulas that the CPU and CUDA back ends compile from the same source.
#pragma once

#ifdef __CUDACC__
#define GPUTRAIN_PORTABLE __host__ __device__ inline
#else
#define GPUTRAIN_PORTABLE inline
#endif
