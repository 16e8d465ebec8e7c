//! One value across a workgroup's threads, and the operators over such columns.

use quantloom_dsl::ir::{Binary, Ternary, Type};

/// The threads that are running, in order.
pub type Active<'a> = &'a [u32];

/// Masks that turn a thread into its cell: its own, or cell 0 for all.
const VARIES: usize = usize::MAX;
const UNIFORM: usize = 0;

/// A value's bits in each thread. Most are the same in all, and are then computed once.
#[derive(Default)]
pub struct Column {
    cells: Vec<u64>,
    /// [`VARIES`] or [`UNIFORM`].
    mask: usize,
    /// For a variable, how many threads declared it.
    pub owners: usize,
}

/// A column or a constant, for reading.
#[derive(Clone, Copy)]
pub struct View<'a> {
    cells: &'a [u64],
    mask: usize,
}

impl<'a> View<'a> {
    pub fn constant(bits: &'a u64) -> Self {
        Self { cells: std::slice::from_ref(bits), mask: UNIFORM }
    }

    #[inline(always)]
    pub fn get(self, thread: u32) -> u64 {
        self.cells[thread as usize & self.mask]
    }

    /// The bits, if they are known to be the same in every running thread.
    pub fn uniform(self) -> Option<u64> {
        (self.mask == UNIFORM).then(|| self.cells[0])
    }
}

impl Column {
    pub fn new(threads: u32) -> Self {
        Self { cells: vec![0; threads as usize], ..Self::default() }
    }

    pub fn view(&self) -> View<'_> {
        View { cells: &self.cells, mask: self.mask }
    }

    pub fn set_uniform(&mut self, bits: u64) {
        (self.cells[0], self.mask) = (bits, UNIFORM);
    }

    /// Computes each running thread's cell.
    #[inline(always)]
    pub fn fill<E>(&mut self, active: Active, mut cell: impl FnMut(u32) -> Result<u64, E>) -> Result<(), E> {
        self.mask = VARIES;
        for &thread in active {
            self.cells[thread as usize] = cell(thread)?;
        }
        Ok(())
    }

    /// Applies `op`. Where it traps, the error is the thread.
    #[inline(always)]
    pub fn map<const N: usize>(
        &mut self,
        active: Active,
        operands: [View; N],
        op: impl Fn([u64; N]) -> Option<u64>,
    ) -> Result<(), u32> {
        let mask = operands.iter().fold(UNIFORM, |mask, operand| mask | operand.mask);
        let active = if mask == UNIFORM { &active[..1] } else { active };
        self.mask = mask;
        let (cells, mut bits) = (&mut self.cells[..], [0; N]);
        for &thread in active {
            for (bits, operand) in bits.iter_mut().zip(operands) {
                *bits = operand.get(thread);
            }
            cells[thread as usize & mask] = op(bits).ok_or(thread)?;
        }
        Ok(())
    }

    /// Steps a loop's counter in place.
    pub fn advance(&mut self, active: Active, step: View, next: impl Fn(u64, u64) -> Option<u64>) -> Option<()> {
        if let (UNIFORM, Some(step)) = (self.mask, step.uniform()) {
            self.cells[0] = next(self.cells[0], step)?;
            return Some(());
        }
        self.spread();
        for &thread in active {
            self.cells[thread as usize] = next(self.cells[thread as usize], step.get(thread))?;
        }
        Some(())
    }

    fn spread(&mut self) {
        if std::mem::replace(&mut self.mask, VARIES) == UNIFORM {
            let shared = self.cells[0];
            self.cells.fill(shared);
        }
    }

    /// Takes `source`, for all the threads that can see this value.
    pub fn replace(&mut self, source: View) {
        match source.uniform() {
            Some(bits) => self.set_uniform(bits),
            None => {
                self.cells.copy_from_slice(source.cells);
                self.mask = VARIES;
            }
        }
    }

    /// Takes `source` in the running threads, and leaves the others' cells.
    pub fn merge(&mut self, active: Active, source: View) {
        self.spread();
        for &thread in active {
            self.cells[thread as usize] = source.get(thread);
        }
    }

    /// The common operators each get a loop of their own, free of dispatch.
    pub fn binary(&mut self, active: Active, op: Binary, ty: Type, operands: [View; 2]) -> Result<(), u32> {
        macro_rules! specialise {
            ($($ty:ident: $($op:ident)*;)*) => {
                match (ty, op) {
                    $($((Type::$ty, Binary::$op) => self.map(active, operands, |[a, b]| Binary::$op.apply(Type::$ty, a, b)),)*)*
                    (Type::Pointer(_), Binary::Advance) => self.map(active, operands, |[a, b]| Binary::Add.apply(Type::Size, a, b)),
                    _ => self.map(active, operands, |[a, b]| op.apply(ty, a, b)),
                }
            };
        }
        specialise! {
            U32: Add Subtract Multiply Divide Remainder And Or Xor ShiftLeft ShiftRight;
            I32: Add Multiply ShiftRight;
            F32: Add Multiply;
        }
    }

    pub fn ternary(&mut self, active: Active, op: Ternary, operands: [View; 3]) -> Result<(), u32> {
        match op {
            Ternary::Dot4 => self.map(active, operands, |[a, b, c]| Ternary::Dot4.apply(a, b, c)),
            _ => self.map(active, operands, |[a, b, c]| op.apply(a, b, c)),
        }
    }
}
