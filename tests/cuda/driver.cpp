// A libcuda with two GPUs, which runs the kernels of targets/cuda on the shim of `cuda-host`. It is built against NVIDIA's
// own cuda.h, so it holds a caller to the driver's names, numbers and layouts.
//
// As on a GPU, work waits in its stream, a call needs the right context, and a capture forbids allocating and waiting.
// build.sh defines ROOT, the repository, and FOLDER, which has the runner and takes this library's files.
#include <cuda.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

using std::string, std::to_string;
using Work = std::vector<std::function<bool()>>;

struct CUstream_st {
  CUcontext context;
  Work work;
  bool is_capturing = false;
};
struct CUctx_st {
  int device;
  CUstream_st default_stream{this, {}};
};
struct CUgraph_st { Work work; };
struct CUgraphExec_st { Work work; };
struct CUmod_st { CUcontext context; };
struct CUfunc_st {
  CUcontext context;
  string library;
  // The size of each parameter, or 0 for a pointer.
  std::vector<int> parameters;
  unsigned shared_limit = 48 << 10;
};

namespace {

constexpr CUdeviceptr BASE = 1ull << 44, MEMORY_BYTES = 1ull << 32;

CUctx_st primaries[2] = {{0}, {1}};
thread_local std::vector<CUcontext> contexts;
std::recursive_mutex turn;
CUdeviceptr used;
int captures;
// All of both GPUs' memory, which the runner maps too.
const int memory = memfd_create("gpu", 0);
char* const mapped = ftruncate(memory, MEMORY_BYTES) ? nullptr : (char*)mmap(nullptr, MEMORY_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);

CUcontext current() { return contexts.empty() ? nullptr : contexts.back(); }

#define REQUIRE(condition, error) \
  if (!(condition)) return CUDA_ERROR_##error
#define IN_CONTEXT \
  const std::lock_guard lock(turn); \
  REQUIRE(current(), INVALID_CONTEXT)
#define ON_STREAM(stream) \
  IN_CONTEXT; \
  if (!stream) stream = &current()->default_stream; \
  REQUIRE(stream->context == current(), INVALID_HANDLE)

template <class T, class Value>
CUresult give(T* to, Value value) {
  *to = value;
  return CUDA_SUCCESS;
}

string output_of(const string& command) {
  string text;
  FILE* pipe = popen(command.c_str(), "r");
  for (int c; (c = fgetc(pipe)) != EOF;) text += char(c);
  pclose(pipe);
  return text;
}

}  // namespace

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuGetErrorString(CUresult error, const char** text) { return give(text, strdup(("error " + to_string(error)).c_str())); }
CUresult cuGetErrorName(CUresult error, const char** text) { return cuGetErrorString(error, text); }
// NVRTC asks for the driver's cache.
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuDeviceGet(CUdevice* device, int ordinal) { return ordinal < 2 ? give(device, ordinal) : CUDA_ERROR_INVALID_DEVICE; }
CUresult cuDeviceGetName(char* name, int size, CUdevice device) { return std::snprintf(name, size, "stand-in %d", device), CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  const std::map<int, int> known = {{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
                                    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
                                    {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 2},
                                    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, INT32_MAX},
                                    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 227 << 10},
                                    {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 0}};
  return known.count(attribute) ? give(value, known.at(attribute)) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) { return give(context, &primaries[device]); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, current()); }
CUresult cuCtxSetCurrent(CUcontext context) { return give(&contexts, std::vector{context}); }
CUresult cuCtxPushCurrent(CUcontext context) { return contexts.push_back(context), CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext* context) { return *context = current(), contexts.pop_back(), CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice* device) { return current() ? give(device, current()->device) : CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuCtxSynchronize() { return cuStreamSynchronize(nullptr); }

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  IN_CONTEXT;
  REQUIRE(!captures, STREAM_CAPTURE_UNSUPPORTED);
  REQUIRE(bytes <= MEMORY_BYTES - used, OUT_OF_MEMORY);
  *address = BASE + used;
  return give(&used, (used + bytes + 255) / 256 * 256);
}
CUresult cuMemFree(CUdeviceptr) { return current() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT; }

// A copy with pageable memory waits for its stream.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  const CUresult waited = cuStreamSynchronize(stream);
  return std::memcpy(mapped + (to - BASE), from, bytes), waited;
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  const CUresult waited = cuStreamSynchronize(stream);
  return std::memcpy(to, mapped + (from - BASE), bytes), waited;
}

CUresult cuStreamCreate(CUstream* stream, unsigned) { return current() ? give(stream, new CUstream_st{current(), {}}) : CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) {
  ON_STREAM(stream);
  REQUIRE(!captures, STREAM_CAPTURE_UNSUPPORTED);
  for (const auto& step : std::exchange(stream->work, {})) REQUIRE(step(), LAUNCH_FAILED);
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  if (const CUresult error = cuStreamSynchronize(stream)) return error;
  return ++captures, give(&stream->is_capturing, true);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  ON_STREAM(stream);
  REQUIRE(std::exchange(stream->is_capturing, false), ILLEGAL_STATE);
  return --captures, give(graph, new CUgraph_st{std::exchange(stream->work, {})});
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* replay, CUgraph graph, unsigned long long) { return give(replay, new CUgraphExec_st{graph->work}); }
CUresult cuGraphLaunch(CUgraphExec replay, CUstream stream) {
  ON_STREAM(stream);
  return stream->work.insert(stream->work.end(), replay->work.begin(), replay->work.end()), CUDA_SUCCESS;
}
CUresult cuGraphExecDestroy(CUgraphExec) { return CUDA_SUCCESS; }
CUresult cuGraphDestroy(CUgraph) { return CUDA_SUCCESS; }

CUresult cuEventCreate(CUevent* event, unsigned) { return give(event, CUevent(1)); }
CUresult cuEventRecord(CUevent, CUstream) { return CUDA_SUCCESS; }
CUresult cuEventDestroy(CUevent) { return CUDA_SUCCESS; }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return CUDA_SUCCESS; }
// The driver still has this name, which newer headers turn into another. Nothing here is timed.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) { return give(milliseconds, 1.0f); }

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  IN_CONTEXT;
  REQUIRE(!captures, STREAM_CAPTURE_UNSUPPORTED);
  REQUIRE(!std::memcmp(image, "\177ELF", 4) || std::strstr(static_cast<const char*>(image), ".entry"), INVALID_IMAGE);
  return give(module, new CUmod_st{current()});
}
CUresult cuModuleUnload(CUmodule module) { return module->context == current() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT; }

// Machine code cannot run here, so this builds the source that has the same entry point.
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* entry) {
  const string name = entry, found = output_of("grep -l ' " + name + "(' " ROOT "/targets/cuda/*/*.cu | head -n 1");
  REQUIRE(!found.empty(), NOT_FOUND);
  const string path = found.substr(0, found.size() - 1), source = output_of("cat " + path);
  const size_t start = source.rfind(" " + name + "(");
  const string list = source.substr(start, source.find(')', start) - start) + ",";
  auto* made = new CUfunc_st{module->context, FOLDER "/" + name + ".so", {}};
  for (size_t from = 0, to; (to = list.find(',', from)) != string::npos; from = to + 1) {
    const string parameter = list.substr(from, to - from);
    made->parameters.push_back(parameter.find('*') != string::npos ? 0 : parameter.find("long") != string::npos ? 8 : 4);
  }
  const string build = "clang++-22 -std=c++17 -shared -fPIC -Wl,-Bsymbolic -nostdinc -nostdlib -I" ROOT "/runtime/src/backends/host/shim"
                       " -include cuda.h -include " + path + " -DSHIM_WAVE=32 -DSHIM_SHARED_BYTES=131072 -DSHIM_KERNEL=" + name +
                       " -DSHIM_ARGUMENTS=" + to_string(made->parameters.size()) +
                       " -xc++ " ROOT "/runtime/src/backends/host/shim/entry.h -lgcc -o " + made->library;
  REQUIRE(access(made->library.c_str(), R_OK) == 0 || std::system(build.c_str()) == 0, INVALID_IMAGE);
  return give(function, made);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return give(&function->shared_limit, value);
  return attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLaunchKernel(CUfunction function, unsigned groups, unsigned rows, unsigned layers, unsigned threads, unsigned, unsigned,
                        unsigned shared_bytes, CUstream stream, void** arguments, void**) {
  ON_STREAM(stream);
  REQUIRE(function->context == current(), INVALID_HANDLE);
  REQUIRE(rows == 1 && layers == 1 && shared_bytes <= function->shared_limit, INVALID_VALUE);
  string command = FOLDER "/runner " + function->library + " " + to_string(groups) + " " + to_string(threads) + " 32 0";
  for (const int size : function->parameters) {
    uint64_t word = 0;
    std::memcpy(&word, *arguments++, size ? size : 8);
    command += " " + (size || word < BASE ? to_string(word) : to_string(word - BASE) + "@/proc/self/fd/" + to_string(memory));
  }
  return stream->work.push_back([command] { return std::system(command.c_str()) == 0; }), CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* given, CUfunction function, void** arguments, void** extra) {
  for (const CUlaunchAttribute* each = given->attrs; each < given->attrs + given->numAttrs; ++each) {
    REQUIRE(each->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION && each->value.programmaticStreamSerializationAllowed == 1, INVALID_VALUE);
  }
  return cuLaunchKernel(function, given->gridDimX, given->gridDimY, given->gridDimZ, given->blockDimX, given->blockDimY, given->blockDimZ,
                        given->sharedMemBytes, given->hStream, arguments, extra);
}
