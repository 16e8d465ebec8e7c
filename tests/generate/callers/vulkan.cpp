// Prints what the launcher makes of some made-up drivers, which can answer queries and nothing else.
#include <cstdio>
#include <cstdlib>
#include <map>

#include "launcher/driver.h"

struct Claims {
  VkDriverId driver = VK_DRIVER_ID_MESA_RADV;
  uint32_t buffers = 16, largest_subgroup = 64, depth = 16;
  bool has_dot = true, has_mixed_dot = false, has_matrices = true;
} claims;

template <class Part>
Part* chained(void* next, VkStructureType type) {
  static Part ignored;
  return next && static_cast<Part*>(next)->sType == type ? static_cast<Part*>(next) : &ignored;
}

void properties(VkPhysicalDevice, VkPhysicalDeviceProperties2* all) {
  all->properties.apiVersion = VK_API_VERSION_1_3;
  VkPhysicalDeviceLimits& limits = all->properties.limits;
  limits.maxComputeWorkGroupInvocations = limits.maxComputeWorkGroupSize[0] = limits.maxDescriptorSetStorageBuffers = 1024;
  limits.maxComputeSharedMemorySize = 65536;
  limits.maxPerStageDescriptorStorageBuffers = claims.buffers;
  chained<VkPhysicalDeviceDriverProperties>(all->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES)->driverID = claims.driver;
  auto* core = chained<VkPhysicalDeviceVulkan13Properties>(all->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES);
  core->maxSubgroupSize = claims.largest_subgroup;
  core->integerDotProduct4x8BitPackedMixedSignednessAccelerated = claims.has_mixed_dot;
}

void features(VkPhysicalDevice, VkPhysicalDeviceFeatures2* all) {
  chained<VkPhysicalDeviceShaderIntegerDotProductFeatures>(all->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES)
      ->shaderIntegerDotProduct = claims.has_dot;
  chained<VkPhysicalDeviceCooperativeMatrixFeaturesKHR>(all->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR)
      ->cooperativeMatrix = claims.has_matrices;
}

VkResult extensions(VkPhysicalDevice, const char*, uint32_t* count, VkExtensionProperties* all) {
  *count = 1;
  if (all) *all = {"VK_KHR_cooperative_matrix", 1};
  return VK_SUCCESS;
}

VkResult matrices(VkPhysicalDevice, uint32_t* count, VkCooperativeMatrixPropertiesKHR* all) {
  constexpr auto BYTE = VK_COMPONENT_TYPE_SINT8_KHR, WORD = VK_COMPONENT_TYPE_SINT32_KHR;
  *count = 1;
  if (all) *all = {all->sType, nullptr, 16, 16, claims.depth, BYTE, BYTE, WORD, WORD, VK_FALSE, VK_SCOPE_SUBGROUP_KHR};
  return VK_SUCCESS;
}

PFN_vkVoidFunction find(VkInstance, const char* name) {
  const std::map<std::string, PFN_vkVoidFunction> known = {{"vkGetPhysicalDeviceProperties2", PFN_vkVoidFunction(properties)},
                                                           {"vkGetPhysicalDeviceFeatures2", PFN_vkVoidFunction(features)},
                                                           {"vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR", PFN_vkVoidFunction(matrices)},
                                                           {"vkEnumerateDeviceExtensionProperties", PFN_vkVoidFunction(extensions)}};
  return known.count(name) ? known.at(name) : std::abort;
}

const quantloom_device GPU = {VkPhysicalDevice(1), VkDevice(1), VkQueue(1), 0, 0, {16, 16, 16}};

void print_report() {
  const quantloom_vulkan vulkan = {sizeof vulkan, VkInstance(1), find, GPU};
  quantloom_context* context;
  if (quantloom_open(&GPU, &context) != QUANTLOOM_ERROR_UNSUPPORTED || quantloom_open_vulkan(&vulkan, &context)) std::abort();
  if (!quantloom_self_test(context, QUANTLOOM_FORMAT_Q8_0, QUANTLOOM_GATHER)) std::abort();
  std::printf("%s", quantloom_report(context));
  quantloom_close(context);
  claims = {};
}

void print_tiles() {
  quantloom_launcher::Driver driver = {};
  static_cast<quantloom_device&>(driver) = GPU;
  driver.vkGetPhysicalDeviceProperties2 = properties;
  driver.vkGetPhysicalDeviceFeatures2 = features;
  driver.vkEnumerateDeviceExtensionProperties = extensions;
  driver.list_matrices = PFN_vkVoidFunction(matrices);
  std::puts(driver.matrix_obstacle() ? driver.matrix_obstacle() : "tiles run");
  claims = {};
}

int main() {
  claims.driver = VK_DRIVER_ID_MOLTENVK, print_report();
  claims.has_dot = false, print_report();
  claims.buffers = 3, print_report();
  print_tiles();
  claims.has_matrices = false, print_tiles();
  claims.driver = VK_DRIVER_ID_AMD_PROPRIETARY, print_tiles();
  claims.driver = VK_DRIVER_ID_AMD_PROPRIETARY, claims.has_mixed_dot = true, print_tiles();
  claims.largest_subgroup = 128, print_tiles();
  claims.depth = 32, print_tiles();
}
