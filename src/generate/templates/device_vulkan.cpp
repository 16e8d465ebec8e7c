// Launches by recording into the engine's command buffer.
#include <algorithm>
#include <cstring>
#include <deque>
#include <unordered_map>

#include "driver.h"

namespace quantloom_launcher {
namespace {

constexpr uint32_t MAX_BINDINGS = 16, USUAL_PROCESSORS = 32;
constexpr VkDescriptorType STORAGE = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
constexpr VkShaderStageFlagBits COMPUTE = VK_SHADER_STAGE_COMPUTE_BIT;

quantloom_error checked(VkResult result) { return result == VK_SUCCESS ? QUANTLOOM_OK : QUANTLOOM_ERROR_DEVICE; }

// Destroys a handle at the end of its scope.
template <class Handle, auto destroy>
struct Owned {
  const Driver& driver;
  Handle handle = VK_NULL_HANDLE;

  Owned(const Driver& owner) : driver(owner) {}
  Owned(const Owned&) = delete;
  ~Owned() { (driver.*destroy)(driver.handle, handle, nullptr); }
};

struct Memory {
  Owned<VkDeviceMemory, &Driver::vkFreeMemory> memory;
  Owned<VkBuffer, &Driver::vkDestroyBuffer> buffer;

  explicit Memory(const Driver& driver) : memory(driver), buffer(driver) {}
};

struct Pipeline {
  Owned<VkDescriptorSetLayout, &Driver::vkDestroyDescriptorSetLayout> bindings;
  Owned<VkPipelineLayout, &Driver::vkDestroyPipelineLayout> layout;
  Owned<VkPipeline, &Driver::vkDestroyPipeline> pipeline;
  std::deque<Memory> tables;

  explicit Pipeline(const Driver& driver) : bindings(driver), layout(driver), pipeline(driver) {}
};

struct Vulkan final : Device {
  Driver driver;
  VkPhysicalDeviceLimits limits;
  const char *obstacle, *matrix_obstacle;
  std::unordered_map<const quantloom_kernel*, Pipeline> pipelines;

  // Makes earlier writes visible to a later stage.
  void barrier(VkCommandBuffer commands, VkPipelineStageFlags after, VkPipelineStageFlags before) const {
    auto writes = blank<VkMemoryBarrier>(VK_STRUCTURE_TYPE_MEMORY_BARRIER);
    writes.srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT;
    writes.dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
    driver.vkCmdPipelineBarrier(commands, after, before, 0, 1, &writes, 0, nullptr, 0, nullptr);
  }

  quantloom_error allocate(uint64_t bytes, VkMemoryPropertyFlags flags, Memory& made) const {
    auto wanted = blank<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
    wanted.size = bytes;
    wanted.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    QL_TRY(checked(driver.vkCreateBuffer(driver.handle, &wanted, nullptr, &made.buffer.handle)));
    VkMemoryRequirements needs;
    driver.vkGetBufferMemoryRequirements(driver.handle, made.buffer.handle, &needs);
    VkPhysicalDeviceMemoryProperties kinds;
    driver.vkGetPhysicalDeviceMemoryProperties(driver.physical, &kinds);
    for (uint32_t kind = 0; kind < kinds.memoryTypeCount; ++kind) {
      if (!(needs.memoryTypeBits >> kind & 1) || (kinds.memoryTypes[kind].propertyFlags & flags) != flags) continue;
      const VkMemoryAllocateInfo allocation = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size, kind};
      QL_TRY(checked(driver.vkAllocateMemory(driver.handle, &allocation, nullptr, &made.memory.handle)));
      return checked(driver.vkBindBufferMemory(driver.handle, made.buffer.handle, made.memory.handle, 0));
    }
    return QUANTLOOM_ERROR_DEVICE;
  }

  // Records commands, submits them and waits.
  template <class Record>
  quantloom_error run(Record record) const {
    Owned<VkCommandPool, &Driver::vkDestroyCommandPool> pool(driver);
    const VkCommandPoolCreateInfo family = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0, driver.queue_family};
    QL_TRY(checked(driver.vkCreateCommandPool(driver.handle, &family, nullptr, &pool.handle)));
    const VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool.handle,
                                             VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    VkCommandBuffer commands;
    QL_TRY(checked(driver.vkAllocateCommandBuffers(driver.handle, &one, &commands)));
    const auto begin = blank<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
    QL_TRY(checked(driver.vkBeginCommandBuffer(commands, &begin)));
    QL_TRY(record(commands));
    barrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_HOST_BIT);
    QL_TRY(checked(driver.vkEndCommandBuffer(commands)));
    auto submission = blank<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
    submission.commandBufferCount = 1;
    submission.pCommandBuffers = &commands;
    QL_TRY(checked(driver.vkQueueSubmit(driver.queue, 1, &submission, VK_NULL_HANDLE)));
    return checked(driver.vkQueueWaitIdle(driver.queue));
  }

  quantloom_error upload(const quantloom_table& table, Memory& memory) const {
    QL_TRY(allocate(table.bytes, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, memory));
    return run([&](VkCommandBuffer commands) {
      constexpr uint64_t MOST = 65536;
      for (uint64_t done = 0; done < table.bytes; done += MOST) {
        driver.vkCmdUpdateBuffer(commands, memory.buffer.handle, done, std::min(MOST, table.bytes - done), table.words + done / 4);
      }
      return QUANTLOOM_OK;
    });
  }

  quantloom_error load(const quantloom_kernel& kernel) override {
    const uint32_t count = count_buffers(kernel) + kernel.table_count;
    const uint32_t threads = std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
    const uint32_t most = std::min({MAX_BINDINGS, limits.maxPerStageDescriptorStorageBuffers, limits.maxDescriptorSetStorageBuffers});
    const auto exceeds = [&](uint32_t needed, const char* what, uint32_t limit) {
      return refuse(QUANTLOOM_ERROR_TOO_LARGE, "it has " + std::to_string(needed) + what + ", and the device allows " + std::to_string(limit));
    };
    if (obstacle) return refuse(QUANTLOOM_ERROR_DEVICE, obstacle);
    if (kernel.tile.rows && matrix_obstacle) return refuse(QUANTLOOM_ERROR_DEVICE, matrix_obstacle);
    if (kernel.threads > threads) return exceeds(kernel.threads, " threads", threads);
    if (count > most) return exceeds(count, " storage buffers", most);
    pipelines.erase(&kernel);
    Pipeline& made = pipelines.try_emplace(&kernel, driver).first->second;
    for (uint32_t i = 0; i < kernel.table_count; ++i) QL_TRY(upload(kernel.tables[i], made.tables.emplace_back(driver)));

    VkDescriptorSetLayoutBinding bindings[MAX_BINDINGS];
    for (uint32_t i = 0; i < count; ++i) bindings[i] = {i, STORAGE, 1, COMPUTE, nullptr};
    const VkDescriptorSetLayoutCreateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, nullptr, 0, count, bindings};
    QL_TRY(checked(driver.vkCreateDescriptorSetLayout(driver.handle, &set, nullptr, &made.bindings.handle)));
    const VkPushConstantRange constants = {COMPUTE, 0, uint32_t(4 * std::strlen(kernel.parameters))};
    const VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, nullptr, 0, 1,
                                               &made.bindings.handle, 1, &constants};
    QL_TRY(checked(driver.vkCreatePipelineLayout(driver.handle, &layout, nullptr, &made.layout.handle)));

    Owned<VkShaderModule, &Driver::vkDestroyShaderModule> shader(driver);
    const VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0, size_t(kernel.code_bytes),
                                           static_cast<const uint32_t*>(kernel.code)};
    QL_TRY(checked(driver.vkCreateShaderModule(driver.handle, &code, nullptr, &shader.handle)));
    auto wanted = blank<VkComputePipelineCreateInfo>(VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO);
    wanted.stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO, nullptr, 0, COMPUTE, shader.handle, kernel.entry, nullptr};
#ifdef QUANTLOOM_TARGET_VULKAN_MATRIX
    const VkSpecializationMapEntry sizes[] = {{0, 0, 4}, {1, 4, 4}, {2, 8, 4}};
    const VkSpecializationInfo shape = {3, sizes, sizeof driver.matrix_shape, driver.matrix_shape};
    wanted.stage.pSpecializationInfo = &shape;
#endif
    wanted.layout = made.layout.handle;
    return checked(driver.vkCreateComputePipelines(driver.handle, VK_NULL_HANDLE, 1, &wanted, nullptr, &made.pipeline.handle));
  }

  uint64_t binding_alignment() const { return std::max<uint64_t>(limits.minStorageBufferOffsetAlignment, 16); }

  // A binding starts on an aligned byte. The push constant of a buffer says how far in it starts.
  quantloom_error bind(const Launch& launch, VkDescriptorPool pool, VkDescriptorSet& set, uint32_t* constants) const {
    const Pipeline& pipeline = pipelines.at(launch.kernel);
    const uint64_t alignment = binding_alignment();
    VkDescriptorBufferInfo ranges[MAX_BINDINGS];
    uint32_t count = 0;
    for (; count < launch.buffer_count; ++count) {
      const quantloom_buffer start = launch.buffers[count].start;
      const uint64_t bytes = launch.buffers[count].bytes;
      const uint64_t lead = start.offset % alignment;
      ranges[count] = {start.handle, start.offset - lead, (lead + bytes + 3) / 4 * 4};
      if (!start.handle) return QUANTLOOM_ERROR_ARGUMENT;
      if (ranges[count].range > limits.maxStorageBufferRange) return QUANTLOOM_ERROR_TOO_LARGE;
    }
    for (const Memory& table : pipeline.tables) ranges[count++] = {table.buffer.handle, 0, VK_WHOLE_SIZE};
    for (uint32_t i = 0; i < launch.scalar_count; ++i) {
      if (launch.scalars[i] > UINT32_MAX) return QUANTLOOM_ERROR_TOO_LARGE;
    }
    launch.visit([&](quantloom_buffer start) { *constants++ = uint32_t(start.offset % alignment); },
                 [&](uint64_t bits, bool) { *constants++ = uint32_t(bits); });

    const VkDescriptorSetAllocateInfo wanted = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr, pool, 1,
                                                &pipeline.bindings.handle};
    QL_TRY(checked(driver.vkAllocateDescriptorSets(driver.handle, &wanted, &set)));
    VkWriteDescriptorSet writes[MAX_BINDINGS];
    for (uint32_t i = 0; i < count; ++i) {
      writes[i] = {VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, nullptr, set, i, 0, 1, STORAGE, nullptr, &ranges[i], nullptr};
    }
    driver.vkUpdateDescriptorSets(driver.handle, count, writes, 0, nullptr);
    return QUANTLOOM_OK;
  }

  quantloom_error enqueue(quantloom_stream stream, const Plan& plan) const override {
    if (!stream.commands || !stream.descriptors) return QUANTLOOM_ERROR_ARGUMENT;
    // All that can fail comes first, so that a failed call records nothing.
    VkDescriptorSet sets[MAX_LAUNCHES];
    uint32_t constants[MAX_LAUNCHES][32];
    for (uint32_t i = 0; i < plan.count; ++i) QL_TRY(bind(plan.launches[i], stream.descriptors, sets[i], constants[i]));
    for (uint32_t i = 0; i < plan.count; ++i) {
      const Launch& launch = plan.launches[i];
      const Pipeline& pipeline = pipelines.at(launch.kernel);
      const VkPipelineLayout layout = pipeline.layout.handle;
      driver.vkCmdBindPipeline(stream.commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.pipeline.handle);
      driver.vkCmdBindDescriptorSets(stream.commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &sets[i], 0, nullptr);
      driver.vkCmdPushConstants(stream.commands, layout, COMPUTE, 0, 4 * (launch.buffer_count + launch.scalar_count), constants[i]);
      driver.vkCmdDispatch(stream.commands, launch.groups, 1, 1);
      barrier(stream.commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT);
    }
    return QUANTLOOM_OK;
  }

  quantloom_error trial(std::vector<uint8_t>& memory, Plan& plan) override {
    Memory arena(driver);
    QL_TRY(allocate(memory.size(), VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT, arena));
    void* mapped;
    QL_TRY(checked(driver.vkMapMemory(driver.handle, arena.memory.handle, 0, VK_WHOLE_SIZE, 0, &mapped)));
    std::memcpy(mapped, memory.data(), memory.size());
    for (uint32_t i = 0; i < plan.count; ++i) {
      for (auto& buffer : plan.launches[i].buffers) buffer.start.handle = arena.buffer.handle;
    }
    Owned<VkDescriptorPool, &Driver::vkDestroyDescriptorPool> pool(driver);
    const VkDescriptorPoolSize size = {STORAGE, MAX_LAUNCHES * MAX_BINDINGS};
    const VkDescriptorPoolCreateInfo wanted = {VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, nullptr, 0, MAX_LAUNCHES, 1, &size};
    QL_TRY(checked(driver.vkCreateDescriptorPool(driver.handle, &wanted, nullptr, &pool.handle)));
    QL_TRY(run([&](VkCommandBuffer commands) { return enqueue({commands, pool.handle}, plan); }));
    std::memcpy(memory.data(), mapped, memory.size());
    return QUANTLOOM_OK;
  }
};

quantloom_error open_driver(const Driver& driver, std::unique_ptr<Device>& device) {
  if (!driver.physical || !driver.handle || !driver.queue) return QUANTLOOM_ERROR_ARGUMENT;
#ifdef QUANTLOOM_TARGET_VULKAN_MATRIX
  const auto [m, n, k] = driver.matrix_shape;
  if ((m != 8 && m != 16) || (n != 8 && n != 16) || (k != 8 && k != 16 && k != 32)) return QUANTLOOM_ERROR_ARGUMENT;
#endif
  const VkPhysicalDeviceProperties properties = driver.properties();
  auto vulkan = std::make_unique<Vulkan>();
  vulkan->driver = driver;
  vulkan->obstacle = driver.obstacle();
  vulkan->matrix_obstacle = driver.matrix_obstacle();
  vulkan->limits = properties.limits;
  vulkan->shared_bytes = properties.limits.maxComputeSharedMemorySize;
  vulkan->max_buffer = properties.limits.maxStorageBufferRange;
  vulkan->binding_slack = vulkan->binding_alignment() + 4;
  vulkan->ends_long_loops = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  vulkan->processors = driver.processors ? driver.processors : USUAL_PROCESSORS;
  device = std::move(vulkan);
  return QUANTLOOM_OK;
}

quantloom_error open_loaded(const quantloom_vulkan* sized, std::unique_ptr<Device>& device) {
  quantloom_vulkan given;
  QL_TRY(read_sized(sized, given));
  if (!given.instance || !given.get_instance_proc_addr) return QUANTLOOM_ERROR_ARGUMENT;
  Driver driver = {};
  static_cast<quantloom_device&>(driver) = given.device;
#define QL_FIND(name) \
  if (!(driver.name = reinterpret_cast<PFN_##name>(given.get_instance_proc_addr(given.instance, #name)))) return QUANTLOOM_ERROR_DEVICE;
  QL_VULKAN_FUNCTIONS(QL_FIND)
  driver.list_matrices = given.get_instance_proc_addr(given.instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
  return open_driver(driver, device);
}

}  // namespace

#ifdef VK_NO_PROTOTYPES
quantloom_error open_device(const quantloom_device&, std::unique_ptr<Device>&) { return QUANTLOOM_ERROR_UNSUPPORTED; }
#else
quantloom_error open_device(const quantloom_device& given, std::unique_ptr<Device>& device) {
  Driver driver = {};
  static_cast<quantloom_device&>(driver) = given;
#define QL_LINK(name) driver.name = name;
  QL_VULKAN_FUNCTIONS(QL_LINK)
  return open_driver(driver, device);
}
#endif

}  // namespace quantloom_launcher

quantloom_error quantloom_open_vulkan(const quantloom_vulkan* vulkan, quantloom_context** context) {
  return quantloom_launcher::open_context(vulkan, context, [&](auto& device) { return quantloom_launcher::open_loaded(vulkan, device); });
}
