// A stand-in CUDA runtime, on which the real CUDA build of torch runs without a GPU.
//
// torch's own streams, events, caching allocators and fork checks all run. Copies move real bytes,
// but only when something waits for them, so a missing wait or record_stream gives wrong data.
// Device memory faults if the CPU touches it. Kernels are logged and do nothing, but for the one
// that splits packed tensors. Each call of interest is appended to $FAKE_CUDA_LOG.
#include <cuda_runtime_api.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>

namespace {

constexpr int kDevices = 2;
constexpr size_t kArena = size_t{64} << 30;

struct Stream {
  std::deque<std::function<void()>> waiting;
  size_t queued = 0, done = 0;
  void add(std::function<void()> work) { waiting.push_back(std::move(work)), ++queued; }
  void run_until(size_t count) {
    while (done < count) {
      const auto work = std::move(waiting.front());
      waiting.pop_front();
      work();
      ++done;
    }
  }
};

struct Event {
  Stream* stream = nullptr;
  size_t count = 0;
  void wait() const {
    if (stream) stream->run_until(count);
  }
};

struct State {
  std::recursive_mutex lock;
  std::deque<Stream> streams{kDevices};  // the first ones are the devices' default streams
  std::map<const char*, size_t> pinned;
  char *device = nullptr, *shadow = nullptr;  // addresses handed out, and the bytes behind them
  size_t used = 0;
  pid_t owner = 0;
  bool has_context[kDevices] = {};
};

State& state = *new State;
thread_local int current = 0;
thread_local struct { dim3 grid; cudaStream_t stream; } launch;

void note(const char* call, size_t value = 0) {
  const char* path = getenv("FAKE_CUDA_LOG");
  if (FILE* log = path ? fopen(path, "a") : nullptr)
    fprintf(log, "%d %s device=%d %zu\n", getpid(), call, current, value), fclose(log);
}

bool usable() {
  if (!state.owner) state.owner = getpid(), note("init");
  return state.owner == getpid();  // as with the driver, a child forked after this is refused
}

void make_context() {
  if (!std::exchange(state.has_context[current], true)) note("context");
}

Stream& stream_of(cudaStream_t handle) {
  return size_t(handle) <= 2 ? state.streams[current] : *reinterpret_cast<Stream*>(handle);
}

bool on_device(const void* p) { return state.device && size_t((const char*)p - state.device) < kArena; }

char* bytes_at(const void* p) { return on_device(p) ? state.shadow + ((char*)p - state.device) : (char*)p; }

bool is_pinned(const void* p) {
  auto after = state.pinned.upper_bound((const char*)p);
  return after != state.pinned.begin() && (--after, (const char*)p < after->first + after->second);
}

char* reserve(size_t size, int access) {
  return (char*)mmap(nullptr, size, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

void run_all() {
  for (Stream& stream : state.streams) stream.run_until(stream.queued);
}

// The host's address for torch's split_with_sizes_copy kernel.
const void* split_kernel = nullptr;

// Its first arguments are tables on the device: each part's target, source and size in bytes,
// and the part that each block of the grid works on. Only a split of dimension 0 is handled.
void queue_split(Stream& stream, unsigned blocks, void** arguments) {
  const auto table = [&](int i) { return (const int64_t*)bytes_at(*(void**)arguments[i]); };
  stream.add([blocks, to = table(0), from = table(1), sizes = table(2), part_of = table(3)] {
    for (int64_t part = 0; part <= part_of[blocks - 1]; ++part)
      memcpy(bytes_at((void*)to[part]), bytes_at((void*)from[part]), sizes[part]);
  });
}

}  // namespace

#define QUERY(name, parameters, ...)                    \
  cudaError_t name parameters {                         \
    if (!usable()) return cudaErrorInitializationError; \
    const std::lock_guard<std::recursive_mutex> held(state.lock); \
    __VA_ARGS__;                                        \
    return cudaSuccess;                                 \
  }
#define CALL(name, parameters, ...) QUERY(name, parameters, make_context(); __VA_ARGS__)

extern "C" {

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t e) { return e == 3 ? "initialization error" : "stand-in error"; }

QUERY(cudaGetDeviceCount, (int* count), *count = kDevices)
QUERY(cudaGetDevice, (int* device), *device = current)
QUERY(cudaSetDevice, (int device), current = device; make_context())
QUERY(cudaGetDeviceProperties, (cudaDeviceProp* p, int), *p = {}; strcpy(p->name, "Stand-in GPU");
      p->major = 9, p->totalGlobalMem = kArena, p->multiProcessorCount = 132, p->warpSize = 32;
      p->maxThreadsPerBlock = 1024, p->maxThreadsPerMultiProcessor = 2048, p->sharedMemPerBlock = 48 << 10;
      for (int i = 0; i < 3; ++i) p->maxGridSize[i] = 65535, p->maxThreadsDim[i] = 1024)
QUERY(cudaDeviceGetAttribute, (int* value, cudaDeviceAttr, int), *value = 1)
QUERY(cudaDeviceCanAccessPeer, (int* can, int, int), *can = 0)
QUERY(cudaPointerGetAttributes, (cudaPointerAttributes* a, const void* p), *a = {};
      a->type = on_device(p) ? cudaMemoryTypeDevice : is_pinned(p) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered)
CALL(cudaDeviceGetStreamPriorityRange, (int* least, int* most), *least = 0, *most = -5)
CALL(cudaMemGetInfo, (size_t* free, size_t* total), *free = kArena - state.used, *total = kArena)
CALL(cudaDeviceSynchronize, (), note("cudaDeviceSynchronize"); run_all())

CALL(cudaMalloc, (void** p, size_t size), note("cudaMalloc", size);
     if (!state.device) state.device = reserve(kArena, PROT_NONE), state.shadow = reserve(kArena, PROT_READ | PROT_WRITE);
     *p = state.device + state.used, state.used += (size + 511) / 512 * 512)
CALL(cudaFree, (void*), run_all())
CALL(cudaHostAlloc, (void** p, size_t size, unsigned), note("cudaHostAlloc", size);
     *p = reserve(size, PROT_READ | PROT_WRITE), state.pinned[(char*)*p] = size)
CALL(cudaFreeHost, (void* p), run_all(); munmap(p, state.pinned[(char*)p]), state.pinned.erase((char*)p))

CALL(cudaStreamCreateWithPriority, (cudaStream_t* s, unsigned, int), *s = cudaStream_t(&state.streams.emplace_back()))
CALL(cudaStreamSynchronize, (cudaStream_t s), note("cudaStreamSynchronize"); stream_of(s).run_until(stream_of(s).queued))
CALL(cudaStreamQuery, (cudaStream_t s), if (!stream_of(s).waiting.empty()) return cudaErrorNotReady)
CALL(cudaStreamWaitEvent, (cudaStream_t s, cudaEvent_t e, unsigned), stream_of(s).add([at = *(Event*)e] { at.wait(); }))
CALL(cudaStreamIsCapturing, (cudaStream_t, cudaStreamCaptureStatus* status), *status = cudaStreamCaptureStatusNone)
CALL(cudaStreamGetCaptureInfo, (cudaStream_t, cudaStreamCaptureStatus* status, unsigned long long*, cudaGraph_t*,
                                const cudaGraphNode_t**, const cudaGraphEdgeData**, size_t*), *status = cudaStreamCaptureStatusNone)

CALL(cudaEventCreateWithFlags, (cudaEvent_t* e, unsigned), *e = cudaEvent_t(new Event))
CALL(cudaEventDestroy, (cudaEvent_t e), delete (Event*)e)
CALL(cudaEventRecord, (cudaEvent_t e, cudaStream_t s), *(Event*)e = {&stream_of(s), stream_of(s).queued})
CALL(cudaEventRecordWithFlags, (cudaEvent_t e, cudaStream_t s, unsigned), cudaEventRecord(e, s))
CALL(cudaEventSynchronize, (cudaEvent_t e), note("cudaEventSynchronize"); ((Event*)e)->wait())
CALL(cudaEventElapsedTime, (float* ms, cudaEvent_t, cudaEvent_t), *ms = 0)
CALL(cudaEventQuery, (cudaEvent_t e), const Event& at = *(Event*)e;
     if (at.stream && at.stream->done < at.count) return cudaErrorNotReady)

// Pageable memory is read at once, or written before the call returns.
CALL(cudaMemcpyAsync, (void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t s), Stream& stream = stream_of(s);
     const bool to_host = kind == cudaMemcpyDeviceToHost, from_host = kind == cudaMemcpyHostToDevice;
     const bool staged = from_host && !is_pinned(from);
     note(to_host ? "copy_to_host" : !from_host ? "copy_on_device" : staged ? "copy_pageable" : "copy_pinned", size);
     if (staged) stream.add([to, data = std::string((const char*)from, size)] { memcpy(bytes_at(to), data.data(), data.size()); });
     else stream.add([=] { memcpy(bytes_at(to), bytes_at(from), size); });
     if (to_host && !is_pinned(to)) stream.run_until(stream.queued))
CALL(cudaMemcpy, (void* to, const void* from, size_t size, cudaMemcpyKind kind), cudaMemcpyAsync(to, from, size, kind, 0), run_all())
CALL(cudaMemcpyPeerAsync, (void* to, int, const void* from, int, size_t size, cudaStream_t s),
     cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, s))
CALL(cudaMemsetAsync, (void* to, int value, size_t size, cudaStream_t s), stream_of(s).add([=] { memset(bytes_at(to), value, size); }))

CALL(cudaLaunchKernel, (const void* kernel, dim3 grid, dim3, void** arguments, size_t, cudaStream_t s), note("kernel");
     if (kernel == split_kernel) queue_split(stream_of(s), grid.x, arguments))
QUERY(cudaFuncGetAttributes, (cudaFuncAttributes* a, const void*), *a = {}; a->ptxVersion = a->binaryVersion = 90, a->maxThreadsPerBlock = 1024)
QUERY(cudaFuncSetAttribute, (const void*, cudaFuncAttribute, int), )
QUERY(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, (int* blocks, const void*, int, size_t, unsigned), *blocks = 1)
CALL(cudaLaunchKernelExC, (const cudaLaunchConfig_t*, const void*, void**), note("kernel"))

// What nvcc makes of a kernel and its <<<...>>> launch. Registering happens as torch is loaded.
void __cudaRegisterFunction(void**, const char* kernel, char*, const char* name) {
  if (strstr(name, "split_with_sizes_copy_out_contiguous_no_cast_kernel")) split_kernel = kernel;
}
QUERY(__cudaGetKernel, (const void** handle, const void* kernel), *handle = kernel)
QUERY(__cudaPushCallConfiguration, (dim3 grid, dim3, size_t, cudaStream_t s), launch = {grid, s})
QUERY(__cudaPopCallConfiguration, (dim3* grid, dim3*, size_t*, cudaStream_t* s), *grid = launch.grid, *s = launch.stream)
CALL(__cudaLaunchKernel, (const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared, cudaStream_t s),
     cudaLaunchKernel(kernel, grid, block, arguments, shared, s))

// torch asks the driver, which it finds under this library's name, for these.
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  return *flags = 0, *active = state.has_context[device], usable() ? 0 : 3;
}
int cuCtxGetCurrent(void** context) { return *context = state.has_context[current] ? &state : nullptr, 0; }
}
