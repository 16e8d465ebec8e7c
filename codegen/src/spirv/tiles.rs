//! Cooperative tiles as cooperative matrices.
//!
//! Devices offer different shapes, so M, N and K are specialisation constants 0, 1 and 2. A tile is several matrices,
//! which a run's subgroups share out. The driver unrolls the loops over them, and then keeps every element in a register.

use quantloom_dsl::ir::{COOPERATIVE_COLUMNS, COOPERATIVE_DEPTH, COOPERATIVE_ELEMENTS, COOPERATIVE_ROWS};
use quantloom_dsl::ir::{COOPERATIVE_THREADS, Cooperative, Elements, Operand};
use rspirv::dr::Operand::LiteralBit32;
use rspirv::spirv::{CooperativeMatrixLayout as Layout, CooperativeMatrixOperands as Signs};
use rspirv::spirv::{CooperativeMatrixUse as Use, Decoration, MemoryAccess, Op, Scope, StorageClass, Word};

use super::function::Writer;
use super::memory::Pointer;
use super::module::{Built, Matrices, Module};

/// NVIDIA's shape, which holds unless the pipeline says otherwise.
const USUAL_SHAPE: [u32; 3] = [16, 16, 32];

impl Matrices {
    pub fn declare(module: &mut Module) -> Self {
        let mut ids = 0..;
        let shape @ [m, n, k] = USUAL_SHAPE.map(|size| {
            let constant = module.builder.spec_constant_bit32(module.uint, size);
            module.builder.decorate(constant, Decoration::SpecId, ids.next().map(LiteralBit32));
            constant
        });
        let mut declare = |bits, rows, columns, role: Use| {
            let (scope, role) = (module.number(Scope::Subgroup as u32), module.number(role as u32));
            let component = module.builder.type_int(bits, 1);
            module.builder.type_cooperative_matrix_khr(component, scope, rows, columns, role)
        };
        let (a, b) = (declare(8, m, k, Use::MatrixAKHR), declare(8, k, n, Use::MatrixBKHR));
        Self { shape, a, b, sums: declare(32, m, n, Use::MatrixAccumulatorKHR) }
    }
}

impl Module<'_> {
    fn arithmetic(&mut self, op: Op, a: Word, b: Word) -> Built {
        self.instruction(op, self.uint, &[a, b])
    }

    /// The matrix that starts that many `words` after `from`. With a `stride` of zero, its rows or columns are all alike.
    fn load_matrix(&mut self, ty: Word, layout: Layout, (from, words): (Pointer, Word), stride: u32) -> Built {
        let (corner, layout, stride) = (self.word(from, Some(words))?, self.number(layout as u32), self.number(stride));
        let access = Some(MemoryAccess::NON_PRIVATE_POINTER);
        self.builder.cooperative_matrix_load_khr(ty, None, corner, layout, Some(stride), access, [])
    }

    /// The first row and column of the matrix from which a `thread` has a tile's elements from `first` on.
    fn corner(&mut self, [m, n, _]: [Word; 3], length: Word, thread: Word, first: Word) -> Built<[Word; 2]> {
        // A run has the tile's first elements in its first matrices, one for each subgroup.
        let thread = self.with_number(Op::BitwiseAnd, thread, COOPERATIVE_THREADS - 1)?;
        let own = self.arithmetic(Op::IMul, thread, length)?;
        let earlier = self.with_number(Op::IMul, first, COOPERATIVE_THREADS)?;
        let (element, size) = (self.arithmetic(Op::IAdd, own, earlier)?, self.arithmetic(Op::IMul, m, n)?);
        let (matrix, columns) = (self.arithmetic(Op::UDiv, element, size)?, self.number(COOPERATIVE_COLUMNS));
        let across = self.arithmetic(Op::UDiv, columns, n)?;
        let (row, column) = (self.arithmetic(Op::UDiv, matrix, across)?, self.arithmetic(Op::UMod, matrix, across)?);
        Ok([self.arithmetic(Op::IMul, row, m)?, self.arithmetic(Op::IMul, column, n)?])
    }
}

impl Writer<'_, '_> {
    /// `held` is a variable of the matrices' accumulator type.
    pub(super) fn cooperative(&mut self, tiles: &Cooperative, matrices: Matrices, held: Word) -> Built<()> {
        let (to, thread, module) = (self.pointer(tiles.to, None)?, self.get(tiles.thread), &mut *self.module);
        let length = module.builder.cooperative_matrix_length_khr(module.uint, None, matrices.sums)?;
        let [zero, one, elements] = [0, 1, COOPERATIVE_ELEMENTS].map(|number| module.number(number));
        let int = module.builder.type_int(32, 1);
        let pointer = module.builder.type_pointer(None, StorageClass::Function, int);
        self.repeat([zero, elements, length], true, |writer, first| {
            let [top, column] = writer.module.corner(matrices.shape, length, thread, first)?;
            for tile in 0..tiles.down {
                let row = writer.module.with_number(Op::IAdd, top, tile * COOPERATIVE_ROWS)?;
                match tiles.elements {
                    Elements::ByRow(from) => writer.spread(matrices, held, Layout::ColumnMajorKHR, (from, row))?,
                    Elements::ByColumn(from) => writer.spread(matrices, held, Layout::RowMajorKHR, (from, column))?,
                    Elements::Dots { a, b, pitches: [a_pitch, b_pitch] } => {
                        writer.dots(matrices, held, [(a, row, a_pitch), (b, column, b_pitch)])?;
                    }
                }
                let start = writer.module.with_number(Op::IAdd, first, tile * COOPERATIVE_ELEMENTS)?;
                writer.repeat([zero, length, one], true, |Writer { module, .. }, index| {
                    let element = module.builder.access_chain(pointer, None, held, [index])?;
                    let element = module.builder.load(int, None, element, None, [])?;
                    let bits = module.builder.bitcast(module.uint, None, element)?;
                    let place = module.arithmetic(Op::IAdd, start, index)?;
                    module.store_word(to, Some(place), bits)
                })?;
            }
            Ok(())
        })
    }

    /// Leaves in `held` the words from `first` on, each repeated along its row or column.
    fn spread(&mut self, matrices: Matrices, held: Word, layout: Layout, (from, first): (Operand, Word)) -> Built<()> {
        let from = self.pointer(from, None)?;
        let matrix = self.module.load_matrix(matrices.sums, layout, (from, first), 0)?;
        self.module.builder.store(held, matrix, None, [])
    }

    /// Leaves in `held` the product of two matrices, each given by its array, its first row there, and its pitch.
    fn dots(&mut self, matrices: Matrices, held: Word, factors: [(Operand, Word, u32); 2]) -> Built<()> {
        let nothing = self.module.builder.constant_null(matrices.sums);
        self.module.builder.store(held, nothing, None, [])?;
        let [zero, depth] = [0, COOPERATIVE_DEPTH].map(|number| self.module.number(number));
        self.repeat([zero, depth, matrices.shape[2]], true, |writer, byte| {
            let mut load = |ty, layout, (from, row, pitch)| {
                let (from, module) = (writer.pointer(from, None)?, &mut *writer.module);
                let skipped = module.with_number(Op::IMul, row, pitch)?;
                let word = module.with_number(Op::ShiftRightLogical, byte, 2)?;
                let words = module.arithmetic(Op::IAdd, skipped, word)?;
                module.load_matrix(ty, layout, (from, words), pitch)
            };
            let a = load(matrices.a, Layout::RowMajorKHR, factors[0])?;
            let b = load(matrices.b, Layout::ColumnMajorKHR, factors[1])?;
            let signs = Signs::MATRIX_A_SIGNED_COMPONENTS_KHR
                | Signs::MATRIX_B_SIGNED_COMPONENTS_KHR
                | Signs::MATRIX_C_SIGNED_COMPONENTS_KHR
                | Signs::MATRIX_RESULT_SIGNED_COMPONENTS_KHR;
            let builder = &mut writer.module.builder;
            let so_far = builder.load(matrices.sums, None, held, None, [])?;
            let sums = builder.cooperative_matrix_mul_add_khr(matrices.sums, None, a, b, so_far, Some(signs))?;
            builder.store(held, sums, None, [])
        })
    }
}
