// Metal's host interface, over the shim that `metal-host` runs kernels on. It keeps its files in the working folder.
//
// SHIM is the shim's folder, and ./runner its runner. As on a GPU, nothing runs until a commit. The dispatches of a
// concurrent encoder run backwards from each barrier, and an object that is used after its last release ends the program.
#import <Metal/Metal.h>
#include <fcntl.h>
#include <objc/runtime.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <map>
#include <regex>
#include <string>
#include <vector>

using std::string, std::to_string;

namespace {

string new_file() {
  static int count;
  return "./metal-" + to_string(count++);
}

string write_file(const string& contents) {
  const string path = new_file();
  std::ofstream(path) << contents;
  return path;
}

// Null marks the start of a pool.
std::vector<id> autoreleased;

}  // namespace

// What an object becomes at its last release. The runtime aborts on any message to it.
__attribute__((objc_root_class))
@interface Released {
  Class isa;
}
@end
@implementation Released
@end

@implementation NSObject
+ (id)alloc { return class_createInstance(self, 0); }
+ (id)new { return [[self alloc] init]; }
- (id)init { return [self retain]; }
- (id)retain {
  ++references;
  return self;
}
- (void)release {
  if (--references == 0) object_setClass(self, objc_getClass("Released"));
}
- (id)autorelease {
  autoreleased.push_back(self);
  return self;
}
@end

// The compiler turns @autoreleasepool into these messages.
@interface NSAutoreleasePool : NSObject
@end
@implementation NSAutoreleasePool
- (id)init {
  autoreleased.push_back(nil);
  return self;
}
- (void)drain {
  for (; autoreleased.back(); autoreleased.pop_back()) [autoreleased.back() release];
  autoreleased.pop_back();
}
@end

@implementation NSString
+ (NSString*)stringWithUTF8String:(const char*)given {
  NSString* made = [[self new] autorelease];
  made->text = strdup(given);
  return made;
}
- (const char*)UTF8String { return text; }
@end

@implementation NSError
- (NSString*)localizedDescription { return localizedDescription; }
@end

@implementation MTLCompileOptions
// The default of a program that was linked with an older SDK.
- (MTLLanguageVersion)languageVersion { return languageVersion ? languageVersion : MTLLanguageVersion3_1; }
- (void)setLanguageVersion:(MTLLanguageVersion)version { languageVersion = version; }
@end

@interface Buffer : NSObject <MTLBuffer> {
 @public
  string* path;
  NSUInteger length;
  void* contents;
}
@end
@implementation Buffer
- (NSUInteger)length { return length; }
- (void*)contents { return contents; }
@end

// A source has one kernel, so this is its library, its function and its pipeline.
@interface Kernel : NSObject <MTLLibrary, MTLFunction, MTLComputePipelineState> {
 @public
  string *name, *library;
  NSUInteger threads;
}
@end
@implementation Kernel
- (id<MTLFunction>)newFunctionWithName:(NSString*)wanted { return *name == wanted.UTF8String ? [self retain] : nil; }
- (NSUInteger)maxTotalThreadsPerThreadgroup { return threads; }
- (string)library { return *library; }
@end

struct Recording {
  string library;
  std::map<NSUInteger, string> arguments;
  std::vector<string> commands;
  size_t last_barrier = 0;
  bool has_ended = false;
};

// A command buffer, and its one encoder.
@interface Commands : NSObject <MTLCommandBuffer, MTLComputeCommandEncoder> {
  Recording* recording;
  MTLDispatchType type;
  MTLCommandBufferStatus status;
}
@end
@implementation Commands
- (id<MTLComputeCommandEncoder>)computeCommandEncoder { return [self computeCommandEncoderWithDispatchType:MTLDispatchTypeSerial]; }
- (id<MTLComputeCommandEncoder>)computeCommandEncoderWithDispatchType:(MTLDispatchType)given {
  recording = new Recording;
  type = given;
  return self;
}
- (MTLDispatchType)dispatchType { return type; }
- (void)setComputePipelineState:(id<MTLComputePipelineState>)state { recording->library = [static_cast<Kernel*>(state) library]; }
- (void)setBuffer:(id<MTLBuffer>)buffer offset:(NSUInteger)offset atIndex:(NSUInteger)index {
  recording->arguments[index] = to_string(offset) + "@" + *static_cast<Buffer*>(buffer)->path;
}
- (void)setBytes:(const void*)bytes length:(NSUInteger)length atIndex:(NSUInteger)index {
  recording->arguments[index] = "0@" + write_file(string(static_cast<const char*>(bytes), length));
}
- (void)dispatchThreadgroups:(MTLSize)groups threadsPerThreadgroup:(MTLSize)threads {
  string command = "./runner " + recording->library + " " + to_string(groups.width) + " " + to_string(threads.width) + " 32 1";
  for (const auto& [index, argument] : recording->arguments) command += " " + argument;
  recording->commands.insert(recording->commands.begin() + recording->last_barrier, command);
  if (type == MTLDispatchTypeSerial) [self memoryBarrierWithScope:MTLBarrierScopeBuffers];
}
- (void)memoryBarrierWithScope:(MTLBarrierScope)scope { recording->last_barrier = recording->commands.size(); }
- (void)endEncoding { recording->has_ended = true; }
- (void)commit {
  bool is_well = recording->has_ended;
  for (const string& command : recording->commands) is_well = is_well && std::system(command.c_str()) == 0;
  status = is_well ? MTLCommandBufferStatusCompleted : MTLCommandBufferStatusError;
}
- (void)waitUntilCompleted {}
- (MTLCommandBufferStatus)status { return status; }
@end

// The device, and its one queue.
@interface Gpu : NSObject <MTLDevice, MTLCommandQueue>
@end
@implementation Gpu
- (NSUInteger)maxThreadgroupMemoryLength { return 32768; }
- (id<MTLCommandQueue>)newCommandQueue { return [self retain]; }
- (id<MTLCommandBuffer>)commandBuffer { return [[Commands new] autorelease]; }

- (id<MTLBuffer>)newBufferWithLength:(NSUInteger)length options:(MTLResourceOptions)options {
  Buffer* buffer = [Buffer new];
  buffer->path = new string(write_file(string(length, 0)));
  buffer->length = length;
  const int file = open(buffer->path->c_str(), O_RDWR);
  buffer->contents = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return buffer;
}

- (id<MTLBuffer>)newBufferWithBytes:(const void*)bytes length:(NSUInteger)length options:(MTLResourceOptions)options {
  const id<MTLBuffer> buffer = [self newBufferWithLength:length options:options];
  std::memcpy([buffer contents], bytes, length);
  return buffer;
}

- (id<MTLLibrary>)newLibraryWithSource:(NSString*)given options:(MTLCompileOptions*)options error:(NSError**)error {
  const string source = given.UTF8String, entry = source.substr(source.rfind("[[max_total"));
  std::smatch head, last_buffer;
  std::regex_search(entry, head, std::regex(R"(\((\d+)\)\]\] kernel void (\w+))"));
  std::regex_search(entry, last_buffer, std::regex(R"(Given \[\[buffer\((\d+))"));
  const NSUInteger version = options.languageVersion;
  const string library = new_file();
  const string command = "clang++-22 -std=c++14 -ffp-contract=off -shared -fPIC -Wl,-Bsymbolic -nostdinc -nostdlib -I" SHIM
                         " -D__METAL_VERSION__=" + to_string(100 * (version >> 16) + 10 * (version & 0xffff)) +
                         " -DSHIM_WAVE=32 -DSHIM_SHARED_BYTES=32768 -DSHIM_KERNEL=" + head.str(2) +
                         " -DSHIM_ARGUMENTS=" + to_string(std::stoi(last_buffer[1]) + 1) + " -xc++ " +
                         write_file(source + "#include \"entry.h\"\n") + " -lgcc -o " + library;
  if (std::system(command.c_str()) != 0) {
    *error = [[NSError new] autorelease];
    (*error)->localizedDescription = [NSString stringWithUTF8String:"clang rejected it"];
    return nil;
  }
  Kernel* kernel = [Kernel new];
  kernel->name = new string(head[2]);
  kernel->library = new string(library);
  kernel->threads = std::stoul(head[1]);
  return kernel;
}

- (id<MTLComputePipelineState>)newComputePipelineStateWithFunction:(id<MTLFunction>)function error:(NSError**)error {
  return static_cast<id>([function retain]);
}
@end

id<MTLDevice> MTLCreateSystemDefaultDevice() { return [Gpu new]; }
