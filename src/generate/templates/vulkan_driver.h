// The Vulkan functions that the launcher calls, and what it will not take on a driver's word.
#ifndef QUANTLOOM_DRIVER_H
#define QUANTLOOM_DRIVER_H

#include <algorithm>

#include "launcher.h"

#define QL_VULKAN_FUNCTIONS(each) \
  each(vkAllocateCommandBuffers) each(vkAllocateDescriptorSets) each(vkAllocateMemory) each(vkBeginCommandBuffer) \
  each(vkBindBufferMemory) each(vkCmdBindDescriptorSets) each(vkCmdBindPipeline) each(vkCmdDispatch) each(vkCmdPipelineBarrier) \
  each(vkCmdPushConstants) each(vkCmdUpdateBuffer) each(vkCreateBuffer) each(vkCreateCommandPool) each(vkCreateComputePipelines) \
  each(vkCreateDescriptorPool) each(vkCreateDescriptorSetLayout) each(vkCreatePipelineLayout) each(vkCreateShaderModule) \
  each(vkDestroyBuffer) each(vkDestroyCommandPool) each(vkDestroyDescriptorPool) each(vkDestroyDescriptorSetLayout) \
  each(vkDestroyPipeline) each(vkDestroyPipelineLayout) each(vkDestroyShaderModule) each(vkEndCommandBuffer) \
  each(vkEnumerateDeviceExtensionProperties) each(vkFreeMemory) each(vkGetBufferMemoryRequirements) \
  each(vkGetPhysicalDeviceFeatures2) each(vkGetPhysicalDeviceMemoryProperties) each(vkGetPhysicalDeviceProperties2) \
  each(vkMapMemory) each(vkQueueSubmit) each(vkQueueWaitIdle) each(vkUpdateDescriptorSets)

namespace quantloom_launcher {

template <class Info>
Info blank(VkStructureType type) {
  Info info = {};
  info.sType = type;
  return info;
}

// The engine's device, and the functions that reach it.
struct Driver : quantloom_device {
#define QL_DECLARE(name) PFN_##name name;
  QL_VULKAN_FUNCTIONS(QL_DECLARE)
#undef QL_DECLARE
  // vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR, which only an instance can give.
  PFN_vkVoidFunction list_matrices;

  VkPhysicalDeviceProperties properties() const {
    auto all = blank<VkPhysicalDeviceProperties2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2);
    vkGetPhysicalDeviceProperties2(physical, &all);
    return all.properties;
  }

  // Whether it has an extension, or the version that took the extension in.
  bool has(const char* extension, uint32_t promoted = UINT32_MAX) const {
    uint32_t count = 0;
    vkEnumerateDeviceExtensionProperties(physical, nullptr, &count, nullptr);
    std::vector<VkExtensionProperties> all(count);
    vkEnumerateDeviceExtensionProperties(physical, nullptr, &count, all.data());
    const auto is_it = [&](const VkExtensionProperties& each) { return !std::strcmp(each.extensionName, extension); };
    return properties().apiVersion >= promoted || std::any_of(all.begin(), all.end(), is_it);
  }

  template <class Part>
  Part property(VkStructureType type) const {
    Part part = blank<Part>(type);
    VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &part, {}};
    vkGetPhysicalDeviceProperties2(physical, &all);
    return part;
  }

  template <class Part>
  Part feature(VkStructureType type) const {
    Part part = blank<Part>(type);
    VkPhysicalDeviceFeatures2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &part, {}};
    vkGetPhysicalDeviceFeatures2(physical, &all);
    return part;
  }

  bool is(VkDriverId id) const {
    return has("VK_KHR_driver_properties", VK_API_VERSION_1_2) &&
           property<VkPhysicalDeviceDriverProperties>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES).driverID == id;
  }

  // Why it can run none of these kernels, or null.
  const char* obstacle() const {
    if (is(VK_DRIVER_ID_MOLTENVK)) return "MoltenVK is not supported, as its products lose the sign of a zero: use the metal target";
#ifndef QUANTLOOM_TARGET_VULKAN_BASELINE
    const bool has_dot = has("VK_KHR_shader_integer_dot_product", VK_API_VERSION_1_3) &&
                         feature<VkPhysicalDeviceShaderIntegerDotProductFeatures>(
                             VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES).shaderIntegerDotProduct;
    if (!has_dot) return "the device has no integer dot product: use the vulkan-baseline target";
#endif
    return nullptr;
  }

#ifdef QUANTLOOM_TARGET_VULKAN_MATRIX
  // Why it cannot run the tiles, or null.
  const char* matrix_obstacle() const {
    const bool is_claimed = properties().apiVersion >= VK_API_VERSION_1_3 && has("VK_KHR_cooperative_matrix") &&
                            feature<VkPhysicalDeviceCooperativeMatrixFeaturesKHR>(
                                VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR).cooperativeMatrix;
    if (!is_claimed) return "the device has no cooperative matrices";
    // AMD's own drivers claim matrices for every GPU. Those that have them also have a dot of mixed signs.
    const auto core = property<VkPhysicalDeviceVulkan13Properties>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES);
    const bool is_amds = is(VK_DRIVER_ID_AMD_PROPRIETARY) || is(VK_DRIVER_ID_AMD_OPEN_SOURCE);
    if (is_amds && !core.integerDotProduct4x8BitPackedMixedSignednessAccelerated) return "this AMD GPU has no matrix instructions";
    // A tile may have as few as 64 threads, which have to be whole subgroups of whichever size the driver picks.
    if (core.maxSubgroupSize > 64) return "the device's subgroups may have more than 64 threads";
    if (is(VK_DRIVER_ID_MESA_LLVMPIPE) && core.maxSubgroupSize != 8) return "lavapipe's matrices need subgroups of 8";
    return !list_matrices || offers_shape() ? nullptr : "the device does not offer matrix_shape for signed bytes";
  }

  bool offers_shape() const {
    const auto list = reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(list_matrices);
    uint32_t count = 0;
    list(physical, &count, nullptr);
    std::vector offers(count, blank<VkCooperativeMatrixPropertiesKHR>(VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR));
    list(physical, &count, offers.data());
    return std::any_of(offers.begin(), offers.end(), [&](const VkCooperativeMatrixPropertiesKHR& offer) {
      return offer.MSize == matrix_shape[0] && offer.NSize == matrix_shape[1] && offer.KSize == matrix_shape[2] &&
             offer.AType == VK_COMPONENT_TYPE_SINT8_KHR && offer.BType == offer.AType && offer.CType == VK_COMPONENT_TYPE_SINT32_KHR &&
             offer.ResultType == offer.CType && offer.scope == VK_SCOPE_SUBGROUP_KHR && !offer.saturatingAccumulation;
    });
  }
#else
  const char* matrix_obstacle() const { return nullptr; }
#endif
};

}  // namespace quantloom_launcher

#endif
