// The engine's Vulkan back end. All its buffers are parts of one, which lasts until the process ends.
// It loads Vulkan itself, as many engines do.
#define VK_NO_PROTOTYPES
#include <dlfcn.h>

#include <algorithm>
#include <vector>

#include "device.h"

namespace {

constexpr uint64_t ARENA_BYTES = 16 << 20;

PFN_vkGetInstanceProcAddr get_address;
VkInstance instance;
quantloom_device gpu;
VkBuffer arena;
uint8_t* mapped;
uint64_t used;

#define VK(name) reinterpret_cast<PFN_vk##name>(get_address(instance, "vk" #name))

void check(VkResult result) { require(result == VK_SUCCESS, "a Vulkan call failed"); }

template <class Info>
Info blank(VkStructureType type) {
  Info info = {};
  info.sType = type;
  return info;
}

#ifdef QUANTLOOM_TARGET_VULKAN_MATRIX
constexpr uint32_t API_VERSION = VK_API_VERSION_1_3;

void choose_matrix_shape() {
  const auto list = VK(GetPhysicalDeviceCooperativeMatrixPropertiesKHR);
  uint32_t count = 0;
  require(list && list(gpu.physical, &count, nullptr) == VK_SUCCESS, "the device has no cooperative matrices");
  std::vector offers(count, blank<VkCooperativeMatrixPropertiesKHR>(VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR));
  check(list(gpu.physical, &count, offers.data()));
  const auto offer = std::find_if(offers.begin(), offers.end(), [](const auto& each) {
    return each.AType == VK_COMPONENT_TYPE_SINT8_KHR && each.BType == each.AType && each.CType == VK_COMPONENT_TYPE_SINT32_KHR &&
           each.scope == VK_SCOPE_SUBGROUP_KHR && !each.saturatingAccumulation && each.MSize <= 16 && each.NSize <= 16;
  });
  require(offer != offers.end(), "the device has no matrices of signed bytes");
  gpu.matrix_shape[0] = offer->MSize, gpu.matrix_shape[1] = offer->NSize, gpu.matrix_shape[2] = offer->KSize;
}
#else
constexpr uint32_t API_VERSION = VK_API_VERSION_1_1;

void choose_matrix_shape() {}
#endif

void choose_device() {
  void* loader = dlopen("libvulkan.so.1", RTLD_NOW);
  require(loader, "there is no Vulkan loader");
  get_address = reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(loader, "vkGetInstanceProcAddr"));
  auto application = blank<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
  application.apiVersion = API_VERSION;
  auto wanted = blank<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
  wanted.pApplicationInfo = &application;
  check(VK(CreateInstance)(&wanted, nullptr, &instance));
  uint32_t count = 1;
  require(VK(EnumeratePhysicalDevices)(instance, &count, &gpu.physical) >= 0 && count, "there is no Vulkan device");
  VkQueueFamilyProperties families[16];
  VK(GetPhysicalDeviceQueueFamilyProperties)(gpu.physical, &(count = 16), families);
  while (gpu.queue_family < count && !(families[gpu.queue_family].queueFlags & VK_QUEUE_COMPUTE_BIT)) ++gpu.queue_family;
  require(gpu.queue_family < count, "the device has no compute queue");
  choose_matrix_shape();
}

void create_device() {
  const float priority = 1;
  const VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, gpu.queue_family, 1, &priority};
  auto wanted = blank<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
  wanted.queueCreateInfoCount = 1;
  wanted.pQueueCreateInfos = &queue;
  std::vector<const char*> extensions;
#ifndef QUANTLOOM_TARGET_VULKAN_BASELINE
  extensions = {"VK_KHR_shader_float_controls", "VK_KHR_shader_integer_dot_product"};
  VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dot = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR, nullptr, VK_TRUE};
  wanted.pNext = &dot;
#endif
#ifdef QUANTLOOM_TARGET_VULKAN_MATRIX
  extensions.push_back("VK_KHR_cooperative_matrix");
  auto core = blank<VkPhysicalDeviceVulkan12Features>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
  core.shaderInt8 = core.vulkanMemoryModel = core.vulkanMemoryModelDeviceScope = VK_TRUE;
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR, &core, VK_TRUE, VK_FALSE};
  dot.pNext = &matrices;
#endif
  wanted.enabledExtensionCount = uint32_t(extensions.size());
  wanted.ppEnabledExtensionNames = extensions.data();
  check(VK(CreateDevice)(gpu.physical, &wanted, nullptr, &gpu.handle));
  VK(GetDeviceQueue)(gpu.handle, gpu.queue_family, 0, &gpu.queue);
}

void create_arena() {
  auto wanted = blank<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
  wanted.size = ARENA_BYTES;
  wanted.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT;
  check(VK(CreateBuffer)(gpu.handle, &wanted, nullptr, &arena));
  VkMemoryRequirements needs;
  VK(GetBufferMemoryRequirements)(gpu.handle, arena, &needs);
  VkPhysicalDeviceMemoryProperties kinds;
  VK(GetPhysicalDeviceMemoryProperties)(gpu.physical, &kinds);
  // Vulkan promises every buffer such a kind.
  constexpr VkMemoryPropertyFlags MAPPABLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  uint32_t kind = 0;
  while (!(needs.memoryTypeBits >> kind & 1) || (kinds.memoryTypes[kind].propertyFlags & MAPPABLE) != MAPPABLE) ++kind;
  const VkMemoryAllocateInfo allocation = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size, kind};
  VkDeviceMemory memory;
  check(VK(AllocateMemory)(gpu.handle, &allocation, nullptr, &memory));
  check(VK(BindBufferMemory)(gpu.handle, arena, memory, 0));
  check(VK(MapMemory)(gpu.handle, memory, 0, VK_WHOLE_SIZE, 0, reinterpret_cast<void**>(&mapped)));
}

}  // namespace

quantloom_context* open_context() {
  choose_device();
  create_device();
  create_arena();
  quantloom_context* context;
#ifdef LINKS_VULKAN
  check(quantloom_open(&gpu, &context));
#else
  const quantloom_vulkan vulkan = {sizeof vulkan, instance, get_address, gpu};
  check(quantloom_open_vulkan(&vulkan, &context));
#endif
  return context;
}

quantloom_buffer upload(const Bytes& bytes) {
  const uint64_t start = used;
  used += (bytes.size() + 15) / 16 * 16;
  require(used <= ARENA_BYTES, "the arena is full");
  std::copy(bytes.begin(), bytes.end(), mapped + start);
  return {arena, start};
}

Bytes download(quantloom_buffer buffer, size_t size) { return Bytes(mapped + buffer.offset, mapped + buffer.offset + size); }

void record_and_replay(const std::function<void(quantloom_stream)>& record) {
  quantloom_stream stream;
  const VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 128};
  const VkDescriptorPoolCreateInfo sets = {VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, nullptr, 0, 16, 1, &size};
  check(VK(CreateDescriptorPool)(gpu.handle, &sets, nullptr, &stream.descriptors));
  VkCommandPool pool;
  const VkCommandPoolCreateInfo family = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0, gpu.queue_family};
  check(VK(CreateCommandPool)(gpu.handle, &family, nullptr, &pool));
  const VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool,
                                           VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  check(VK(AllocateCommandBuffers)(gpu.handle, &one, &stream.commands));

  const auto begin = blank<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
  check(VK(BeginCommandBuffer)(stream.commands, &begin));
  record(stream);
  const VkMemoryBarrier to_host = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_SHADER_WRITE_BIT, VK_ACCESS_HOST_READ_BIT};
  VK(CmdPipelineBarrier)(stream.commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &to_host, 0,
                       nullptr, 0, nullptr);
  check(VK(EndCommandBuffer)(stream.commands));

  auto submission = blank<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
  submission.commandBufferCount = 1;
  submission.pCommandBuffers = &stream.commands;
  for (int run = 0; run < 2; ++run) {
    check(VK(QueueSubmit)(gpu.queue, 1, &submission, VK_NULL_HANDLE));
    check(VK(QueueWaitIdle)(gpu.queue));
  }
  VK(DestroyCommandPool)(gpu.handle, pool, nullptr);
  VK(DestroyDescriptorPool)(gpu.handle, stream.descriptors, nullptr);
}
