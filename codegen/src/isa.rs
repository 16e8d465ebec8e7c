//! The instruction sets of the CPU targets.

/// A CPU's instructions, named by those that it computes integer dots with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// x86-64-v3.
    Avx2,
    /// x86-64-v3 and AVX-VNNI.
    AvxVnni,
    /// x86-64-v4 and AVX-512 VNNI.
    Avx512Vnni,
    /// AArch64 with NEON's dot product.
    Neon,
}

impl Isa {
    /// Whether this machine has it.
    pub fn is_available(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt)*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
            }
            has!("avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe")
                && match self {
                    Self::Avx2 => true,
                    Self::AvxVnni => has!("avxvnni"),
                    Self::Avx512Vnni => has!("avx512vnni" "avx512bw" "avx512cd" "avx512dq" "avx512vl"),
                    Self::Neon => false,
                }
        }
        #[cfg(target_arch = "aarch64")]
        return self == Self::Neon && std::arch::is_aarch64_feature_detected!("dotprod");
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        false
    }

    /// The best that this machine has.
    pub fn best() -> Option<Self> {
        [Self::Avx512Vnni, Self::AvxVnni, Self::Avx2, Self::Neon].into_iter().find(|isa| isa.is_available())
    }
}
