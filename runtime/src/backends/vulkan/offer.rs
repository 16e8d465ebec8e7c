//! What a device says that it can do, and how much of that to believe.

use std::ffi::CStr;

use ash::{amd, khr, nv, vk};
use quantloom_codegen::Target;

use crate::backend::USUAL_PROCESSORS;
use crate::{Evidence, Info, Result};

/// Room in a binding for the bytes before an unaligned start, and after an unaligned end.
const BINDING_SLACK: u64 = 512;

#[derive(Clone, Copy, Default)]
pub struct Offer {
    pub properties: vk::PhysicalDeviceProperties,
    /// The M, N and K of the largest matrices of signed bytes that divide the kernels' products.
    pub matrix_shape: Option<[u32; 3]>,
    driver: vk::PhysicalDeviceDriverProperties<'static>,
    has_dot: bool,
    has_float_controls: bool,
    /// Whether it has an instruction for a dot of signed with unsigned bytes.
    has_mixed_dot: bool,
    subgroup: u32,
    largest_subgroup: u32,
    largest_allocation: u64,
    /// Zero where it does not say.
    processors: u32,
}

fn matrix_shape(
    library: &ash::Entry,
    instance: &ash::Instance,
    device: vk::PhysicalDevice,
) -> Result<Option<[u32; 3]>> {
    let queries = khr::cooperative_matrix::Instance::new(library, instance);
    // SAFETY: the device has the extension.
    let offered = unsafe { queries.get_physical_device_cooperative_matrix_properties(device) }?;
    let (byte, word) = (vk::ComponentTypeKHR::SINT8, vk::ComponentTypeKHR::SINT32);
    let usable = offered.iter().filter(|offer| {
        [offer.a_type, offer.b_type, offer.c_type, offer.result_type] == [byte, byte, word, word]
            && (offer.scope, offer.saturating_accumulation) == (vk::ScopeKHR::SUBGROUP, vk::FALSE)
    });
    let shapes = usable.map(|offer| [offer.m_size, offer.n_size, offer.k_size]);
    Ok(shapes.filter(|shape| matches!(shape, [8 | 16, 8 | 16, 8 | 16 | 32])).max())
}

impl Offer {
    pub fn of(library: &ash::Entry, instance: &ash::Instance, device: vk::PhysicalDevice) -> Result<Self> {
        // SAFETY: queries of the instance's own device.
        let (properties, extensions) = unsafe {
            (instance.get_physical_device_properties(device), instance.enumerate_device_extension_properties(device)?)
        };
        let has = |name: &CStr| extensions.iter().any(|extension| extension.extension_name_as_c_str() == Ok(name));
        let is_recent = properties.api_version >= vk::API_VERSION_1_3;

        let mut allocation = vk::PhysicalDeviceMaintenance3Properties::default();
        let mut subgroup = vk::PhysicalDeviceSubgroupProperties::default();
        let mut recent = vk::PhysicalDeviceVulkan13Properties::default();
        let mut driver = vk::PhysicalDeviceDriverProperties::default();
        let mut floats = vk::PhysicalDeviceFloatControlsProperties::default();
        let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
        let mut radeon = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
        let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut allocation).push_next(&mut subgroup);
        all = if is_recent { all.push_next(&mut recent) } else { all };
        all = if has(khr::driver_properties::NAME) { all.push_next(&mut driver) } else { all };
        all = if has(khr::shader_float_controls::NAME) { all.push_next(&mut floats) } else { all };
        all = if has(nv::shader_sm_builtins::NAME) { all.push_next(&mut nvidia) } else { all };
        all = if has(amd::shader_core_properties2::NAME) { all.push_next(&mut radeon) } else { all };

        let mut dot = vk::PhysicalDeviceShaderIntegerDotProductFeatures::default();
        let mut matrices = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default();
        let mut core = vk::PhysicalDeviceVulkan12Features::default();
        let mut features = vk::PhysicalDeviceFeatures2::default();
        features = if has(khr::shader_integer_dot_product::NAME) { features.push_next(&mut dot) } else { features };
        if is_recent && has(khr::cooperative_matrix::NAME) {
            features = features.push_next(&mut matrices).push_next(&mut core);
        }
        // SAFETY: the chains hold only structures that the device's version and extensions define.
        unsafe {
            instance.get_physical_device_properties2(device, &mut all);
            instance.get_physical_device_features2(device, &mut features);
        }

        let all_hold = |flags: &[vk::Bool32]| flags.iter().all(|&flag| flag == vk::TRUE);
        let has_matrices = all_hold(&[
            matrices.cooperative_matrix,
            core.shader_int8,
            core.vulkan_memory_model,
            core.vulkan_memory_model_device_scope,
        ]);
        Ok(Self {
            properties,
            matrix_shape: if has_matrices { matrix_shape(library, instance, device)? } else { None },
            driver: vk::PhysicalDeviceDriverProperties { p_next: std::ptr::null_mut(), ..driver },
            has_dot: dot.shader_integer_dot_product == vk::TRUE,
            has_float_controls: all_hold(&[
                floats.shader_rounding_mode_rte_float32,
                floats.shader_signed_zero_inf_nan_preserve_float32,
            ]),
            has_mixed_dot: recent.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated == vk::TRUE,
            subgroup: subgroup.subgroup_size,
            largest_subgroup: recent.max_subgroup_size,
            largest_allocation: allocation.max_memory_allocation_size,
            processors: nvidia.shader_sm_count.max(radeon.active_compute_unit_count),
        })
    }

    /// The best target that it can run, or why it can run none.
    pub fn target(&self, baseline: bool) -> Result<Target, &'static str> {
        let (limits, full) = (self.properties.limits, Target::Vulkan.machine());
        let is_extended = self.has_dot
            && self.has_float_controls
            && limits.max_compute_shared_memory_size >= full.shared_bytes
            && limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]) >= full.threads;
        let is_credible = match self.driver.driver_id {
            vk::DriverId::MOLTENVK => return Err("the driver is MoltenVK, whose products lose the sign of a zero"),
            // These claim matrices for every GPU. Those that have them also have a dot of mixed signs.
            vk::DriverId::AMD_PROPRIETARY | vk::DriverId::AMD_OPEN_SOURCE => self.has_mixed_dot,
            // Lavapipe offers them at any width, but crashes on them unless it has 8 lanes.
            vk::DriverId::MESA_LLVMPIPE => self.subgroup == 8,
            _ => true,
        };
        // A tile may have as few as 64 threads, which have to be whole subgroups of whichever size the driver picks.
        let has_matrices = self.matrix_shape.is_some() && is_credible && self.largest_subgroup <= 64;
        Ok(match (is_extended && !baseline, has_matrices) {
            (false, _) => Target::VulkanBaseline,
            (true, false) => Target::Vulkan,
            (true, true) => Target::VulkanMatrix,
        })
    }

    pub fn info(&self, target: Target) -> Info {
        let Self { properties, driver, subgroup, .. } = self;
        let on_cpu = properties.device_type == vk::PhysicalDeviceType::CPU;
        let text = |text: Result<&CStr, _>| text.map(CStr::to_string_lossy).unwrap_or_default().into_owned();
        let largest = self.largest_allocation.min(properties.limits.max_storage_buffer_range.into());
        let mut machine = target.machine();
        // A CPU gains nothing from a wide tile, and takes many seconds to compile one.
        machine.tile_tokens = if on_cpu { machine.tile_tokens.min(16) } else { machine.tile_tokens };
        Info {
            description: text(properties.device_name_as_c_str()),
            toolchain: format!(
                "{} {} (version {:#x}), subgroups of {subgroup}, {target}",
                text(driver.driver_name_as_c_str()),
                text(driver.driver_info_as_c_str()),
                properties.driver_version,
            ),
            evidence: if on_cpu { Evidence::DriverOnCpu } else { Evidence::Hardware },
            target: Some(target),
            machine,
            processors: match self.processors {
                0 if on_cpu => rayon::current_num_threads() as u32,
                0 => USUAL_PROCESSORS,
                stated => stated,
            },
            // Few enough that a kernel's 32-bit stride over its work cannot wrap.
            max_groups: properties.limits.max_compute_work_group_count[0].min(65_535),
            max_buffer: (largest - BINDING_SLACK) as usize,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A GPU that claims everything.
    fn capable(driver: vk::DriverId) -> Offer {
        let (matrix_shape, largest_subgroup) = (Some([16; 3]), 64);
        let mut offer =
            Offer { matrix_shape, largest_subgroup, has_dot: true, has_float_controls: true, ..Offer::default() };
        offer.driver.driver_id = driver;
        offer.properties.limits.max_compute_shared_memory_size = 65_536;
        offer.properties.limits.max_compute_work_group_invocations = 1024;
        offer.properties.limits.max_compute_work_group_size[0] = 1024;
        offer
    }

    #[test]
    fn matrices_are_used_only_where_the_claim_holds() {
        let (radv, amd) = (capable(vk::DriverId::MESA_RADV), capable(vk::DriverId::AMD_PROPRIETARY));
        for (offer, target) in [
            (radv, Target::VulkanMatrix),
            (Offer { largest_subgroup: 128, subgroup: 64, ..radv }, Target::Vulkan),
            (Offer { has_dot: false, ..radv }, Target::VulkanBaseline),
            (amd, Target::Vulkan),
            (Offer { has_mixed_dot: true, ..amd }, Target::VulkanMatrix),
        ] {
            assert_eq!(offer.target(false), Ok(target));
        }
    }

    #[test]
    fn moltenvk_is_refused_by_name() {
        assert!(capable(vk::DriverId::MOLTENVK).target(true).unwrap_err().contains("MoltenVK"));
    }
}
