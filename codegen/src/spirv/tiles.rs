//! Shared tiles as cooperative matrices.
//!
//! Devices offer different shapes, so M, N and K are specialisation constants 0, 1 and 2. The
//! subgroups share out the product by their ids, so their size does not matter.

use quantloom_dsl::ir::{MemoryId, SharedTiles, TileElement};
use rspirv::dr::Operand::LiteralBit32;
use rspirv::spirv::{BuiltIn, CooperativeMatrixLayout as Layout, CooperativeMatrixOperands as Signs};
use rspirv::spirv::{CooperativeMatrixUse as Use, Decoration, MemoryAccess, Op, Scope, Word};

use super::function::Writer;
use super::memory::Pointer;
use super::module::{Built, Matrices, Module};

const BYTES: TileElement = TileElement::Byte;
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

/// Rows in shared memory: the word at which they start, and the words in each.
#[derive(Clone, Copy)]
struct Rows {
    memory: MemoryId,
    start: u32,
    words: u32,
}

impl Module<'_> {
    /// A pointer to a word of a row, and the rows' stride.
    fn corner(&mut self, rows: Rows, row: Word, word: Word) -> Built<(Word, Option<Word>)> {
        let skipped = self.with_number(Op::IMul, row, rows.words)?;
        let index = self.instruction(Op::IAdd, self.uint, &[skipped, word])?;
        let start = Pointer { memory: rows.memory, offset: self.number(4 * rows.start) };
        Ok((self.word(start, Some(index))?, Some(self.number(rows.words))))
    }

    fn load_matrix(&mut self, ty: Word, layout: Layout, rows: Rows, row: Word, word: Word) -> Built {
        let ((corner, stride), layout) = (self.corner(rows, row, word)?, self.number(layout as u32));
        self.builder.cooperative_matrix_load_khr(ty, None, corner, layout, stride, SHARED, [])
    }
}

const SHARED: Option<MemoryAccess> = Some(MemoryAccess::NON_PRIVATE_POINTER);

impl Writer<'_, '_> {
    /// `sums` is a variable of the matrices' accumulator type.
    pub(super) fn shared_tiles(&mut self, memory: MemoryId, matrices: Matrices, sums: Word) -> Built<()> {
        let (module, [m, n, k]) = (&mut *self.module, matrices.shape);
        let (uint, threads) = (module.uint, module.kernel.threads);
        let b = Rows { memory, start: 0, words: BYTES.row_words() };
        let a = Rows { start: BYTES.a_at(), ..b };
        let results = Rows { memory, start: BYTES.sums_at(threads), words: SharedTiles::COLUMNS };
        let [zero, rows, columns, depth] =
            [0, threads / 2, SharedTiles::COLUMNS, 4 * BYTES.row_words()].map(|size| module.number(size));
        let [subgroup, subgroups] = [BuiltIn::SubgroupId, BuiltIn::NumSubgroups].map(|id| module.input(id, uint));
        let first = module.instruction(Op::IMul, uint, &[subgroup?, m])?;
        let step = module.instruction(Op::IMul, uint, &[subgroups?, m])?;
        let nothing = module.builder.constant_null(matrices.sums);

        self.repeat([first, rows, step], false, |writer, row| {
            writer.repeat([zero, columns, n], true, |writer, column| {
                writer.module.builder.store(sums, nothing, None, [])?;
                writer.repeat([zero, depth, k], true, |Writer { module, .. }, byte| {
                    let word = module.with_number(Op::ShiftRightLogical, byte, 2)?;
                    let a = module.load_matrix(matrices.a, Layout::RowMajorKHR, a, row, word)?;
                    let b = module.load_matrix(matrices.b, Layout::ColumnMajorKHR, b, column, word)?;
                    let so_far = module.builder.load(matrices.sums, None, sums, None, [])?;
                    let signs = Signs::MATRIX_A_SIGNED_COMPONENTS_KHR
                        | Signs::MATRIX_B_SIGNED_COMPONENTS_KHR
                        | Signs::MATRIX_C_SIGNED_COMPONENTS_KHR
                        | Signs::MATRIX_RESULT_SIGNED_COMPONENTS_KHR;
                    let sum = module.builder.cooperative_matrix_mul_add_khr(
                        matrices.sums,
                        None,
                        a,
                        b,
                        so_far,
                        Some(signs),
                    )?;
                    module.builder.store(sums, sum, None, [])
                })?;
                let module = &mut *writer.module;
                let (corner, stride) = module.corner(results, row, column)?;
                let layout = module.number(Layout::RowMajorKHR as u32);
                let sum = module.builder.load(matrices.sums, None, sums, None, [])?;
                module.builder.cooperative_matrix_store_khr(corner, sum, layout, stride, SHARED, [])
            })
        })
    }
}
