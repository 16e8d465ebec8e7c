//! All that it takes to launch any generated kernel with cudarc.

use std::collections::HashMap;
use std::sync::Arc;

use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as SHARED_BYTES;
use cudarc::driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::{CompileOptions, compile_ptx_with_opts};

use crate::Result;
use crate::kernels::{Buffers, Kernel, plan::Plan};

pub struct Launcher {
    pub stream: Arc<CudaStream>,
    pub functions: HashMap<&'static str, CudaFunction>,
}

impl Launcher {
    /// Enqueues a plan. Each buffer has to be as large as the call that was planned needs.
    pub unsafe fn launch(&mut self, plan: &Plan<&'static Kernel>, buffers: &Buffers<u64>) -> Result<()> {
        for launch in &plan.launches {
            let &Kernel { entry, code, threads, shared_bytes, .. } = launch.kernel;
            if !self.functions.contains_key(entry) {
                let (major, minor) = self.stream.context().compute_capability()?;
                let options = vec![format!("-arch=compute_{major}{minor}")];
                let ptx = compile_ptx_with_opts(str::from_utf8(code)?, CompileOptions { options, ..<_>::default() })?;
                let function = self.stream.context().load_module(ptx)?.load_function(entry)?;
                function.set_attribute(SHARED_BYTES, shared_bytes as i32)?;
                self.functions.insert(entry, function);
            }
            let (words, mut call) = (launch.words(buffers)?, self.stream.launch_builder(&self.functions[entry]));
            words.iter().for_each(|word| _ = call.arg(word));
            let (grid_dim, block_dim) = ((launch.groups, 1, 1), (threads, 1, 1));
            // SAFETY: the words are the kernel's own parameters, and the caller vouches for the buffers.
            unsafe { call.launch(LaunchConfig { grid_dim, block_dim, shared_mem_bytes: shared_bytes }) }?;
        }
        Ok(())
    }
}
