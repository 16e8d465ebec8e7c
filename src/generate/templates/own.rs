/// A kernel of your own, with the trials that you named. Its target's module has a function that launches it.
#[derive(Debug)]
pub struct OwnKernel {
    /// The name that it was generated with.
    pub name: &'static str,
    /// For a format kernel, its format's type in a GGUF file.
    pub gguf_type: Option<u32>,
    /// The kernel.
    pub kernel: &'static Kernel,
    trials: &'static [OwnTrial],
}

/// The hash is of all the memory, as the interpreter left it.
#[derive(Debug)]
struct OwnTrial {
    name: &'static str,
    groups: u32,
    arguments: &'static [trials::OwnArgument],
    memory: &'static [u8],
    hash: u64,
}

/// One launch of an [`OwnKernel`] and its buffers, for whatever runs the built-in kernels' plans.
pub type OwnCall<B> = (plan::Plan<&'static Kernel>, Buffers<B>);

impl OwnKernel {
    /// Holds it to the interpreter's answers. An error names the kernel and the trial. `run` is as in [`Format::self_test`].
    pub fn self_test<E: From<plan::Error>>(
        &self,
        limits: &plan::Limits,
        mut run: impl FnMut(&mut [u8], &plan::Plan<&'static Kernel>, &Buffers<u64>) -> Result<(), E>,
    ) -> Result<(), E> {
        for trial in self.trials {
            let (buffers, scalars): (Vec<&trials::OwnArgument>, Vec<_>) = trial.arguments.iter().partition(|each| each.bytes > 0);
            let buffers = Vec::from_iter(buffers.iter().map(|buffer| (buffer.bits, buffer.bytes)));
            let (plan, offsets) = self.plan(limits, trial.groups, &buffers, &Vec::from_iter(scalars.iter().map(|scalar| scalar.bits)))?;
            let mut memory = trial.memory.to_vec();
            run(&mut memory, &plan, &offsets)?;
            if trials::own_hash(&memory, trial.arguments) != trial.hash {
                return Err(self.kernel.failed(trial.name).into());
            }
        }
        Ok(())
    }

    fn find(all: &'static [Self], name: &str, gguf_type: Option<u32>) -> Result<&'static Self, plan::Error> {
        let message = || format!("{name} was not generated for the type {}", gguf_type.unwrap_or_default());
        let found = all.iter().find(|own| (own.name, own.gguf_type) == (name, gguf_type));
        found.ok_or_else(|| plan::Error { fault: plan::Fault::Unsupported, message: message() })
    }

    /// Its buffers take the places of a built-in call's, in the order in which `from_fn` asks for them.
    fn plan<B: Copy>(&self, limits: &plan::Limits, groups: u32, buffers: &[(B, u64)], scalars: &[u64]) -> Result<OwnCall<B>, plan::Error> {
        let mut places = Vec::new();
        let bound = Buffers::from_fn(|place| {
            places.push(place);
            buffers.get(places.len() - 1).unwrap_or(&buffers[0]).0
        });
        let mut scalars = scalars.iter().copied();
        let mut bits = || scalars.next().expect("each parameter has an argument");
        let argument = |&(name, kind): &(&'static str, Kind)| match kind {
            Kind::Input(at) | Kind::Output(at) => {
                let (buffer, bytes) = (places[at as usize], buffers[at as usize].1);
                (name, plan::Argument::Buffer(plan::Range { buffer, start: 0, bytes, alignment: 1, is_stand_in: false }))
            }
            Kind::Size => (name, plan::Argument::Size(bits())),
            Kind::U32 | Kind::I32 => (name, plan::Argument::U32(bits() as u32)),
            Kind::F32 => (name, plan::Argument::F32(f32::from_bits(bits() as u32))),
        };
        Ok((plan::own(limits, self.kernel, groups, self.kernel.parameters.iter().map(argument).collect())?, bound))
    }
}
