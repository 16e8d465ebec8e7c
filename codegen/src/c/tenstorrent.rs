//! Tenstorrent's data-movement cores. A workgroup is one thread, and a core runs a range of them.

use std::fmt::Write;
use std::ops::Range;

use quantloom_dsl::ir::{Kernel, MemoryId, PIECE, Space, Type};

use super::dialect::{COMMON, Dialect, OPAQUE_FLOAT, Parameter, parameters};
use super::expression::parenthesised;

/// A DRAM read's source and destination must agree modulo this, on the strictest chip.
const NOC_ALIGNMENT: u32 = 64;
/// The sizes of the prelude's `Reader` and `Writer`, which the generated code asserts.
const READER_BYTES: u32 = 9 * LINE_BYTES + 3 * NOC_ALIGNMENT;
const WRITER_BYTES: u32 = LINE_BYTES + NOC_ALIGNMENT;
const LINE_BYTES: u32 = 1024;

/// How a Tenstorrent kernel uses its one circular buffer: tables, arrays, then a channel to each
/// buffer in DRAM. Tables come first, so that every kernel of a format shares one decoder.
#[derive(Clone, Debug)]
pub struct L1Layout {
    /// The size of circular buffer 0: a whole number of pages.
    pub bytes: u32,
    /// The tensor of tables, in whole pages. It is empty if the kernel has no table.
    pub tables: Vec<u32>,
    memories: Vec<(MemoryId, Range<u32>)>,
}

impl L1Layout {
    /// The page size of the tensor of tables, and of any other whose argument states none.
    pub const PAGE_BYTES: u32 = 1024;

    /// The layout for a kernel that has been lowered for Tenstorrent.
    pub fn of(kernel: &Kernel) -> Self {
        let mut layout = Self { bytes: 0, tables: Vec::new(), memories: Vec::new() };
        for (id, words) in kernel.tables() {
            let start = layout.place(id, 4 * words.len() as u32, PIECE);
            layout.tables.resize(start as usize / 4, 0);
            layout.tables.extend(words);
        }
        layout.bytes = layout.bytes.next_multiple_of(Self::PAGE_BYTES);
        layout.tables.resize(layout.bytes as usize / 4, 0);
        for (id, memory) in kernel.own_memories() {
            if let Space::Shared(words) | Space::Local(words) = memory.space {
                layout.place(id, 4 * words, PIECE);
            }
        }
        for parameter in kernel.parameters() {
            if let Type::Pointer(id) = parameter.ty {
                let bytes = if kernel.memories[id.0].space == Space::Output { WRITER_BYTES } else { READER_BYTES };
                layout.place(id, bytes, NOC_ALIGNMENT);
            }
        }
        Self { bytes: layout.bytes.max(1).next_multiple_of(Self::PAGE_BYTES), ..layout }
    }

    fn place(&mut self, memory: MemoryId, bytes: u32, alignment: u32) -> u32 {
        let start = self.bytes.next_multiple_of(alignment);
        self.bytes = start + bytes;
        self.memories.push((memory, start..self.bytes));
        start
    }

    fn range(&self, memory: MemoryId) -> Range<u32> {
        self.memories.iter().find(|(id, _)| *id == memory).expect("every memory in use is placed").1.clone()
    }
}

pub struct Tenstorrent;

impl Dialect for Tenstorrent {
    fn extension(&self) -> &'static str {
        "cpp"
    }

    /// A call would put a second copy of every argument on a core's small stack.
    fn body_attributes(&self) -> &'static str {
        "QL_INLINED "
    }

    fn chooses_pointers(&self) -> bool {
        false
    }

    fn prelude(&self) -> Vec<&'static str> {
        vec![include_str!("prelude/tenstorrent.h"), OPAQUE_FLOAT, COMMON, include_str!("prelude/tenstorrent_memory.h")]
    }

    fn placement(&self, kernel: &Kernel, memory: MemoryId) -> Option<String> {
        let is_table = matches!(kernel.memories[memory.0].space, Space::Table(_));
        (!is_table).then(|| format!("L1::at({})", L1Layout::of(kernel).range(memory).start))
    }

    fn shared_bytes(&self, kernel: &Kernel) -> u32 {
        L1Layout::of(kernel).bytes
    }

    fn table(&self, kernel: &Kernel, memory: MemoryId, symbol: &str) -> String {
        format!("L1::table({symbol}, {})", L1Layout::of(kernel).range(memory).start)
    }

    /// A function's arrays are in the circular buffer, which only tt-metal has.
    fn for_kernels_only(&self, text: String) -> String {
        format!("#ifdef QL_DATAFLOW\n{text}#endif\n")
    }

    /// The common arguments are the number of workgroups, the tensor of tables, and the parameters.
    fn entry(&self, kernel: &Kernel, body: &str) -> String {
        let layout = L1Layout::of(kernel);
        let (mut reads, mut flushes) = (String::new(), String::new());
        let mut passed = vec!["quantloom::Place{0, Group, Groups}".to_owned()];
        for Parameter { name, ty, is_output } in parameters(kernel) {
            let value = match ty {
                Type::Pointer(id) => {
                    let (channel, Range { start, end }) =
                        (if is_output { "Writer" } else { "Reader" }, layout.range(id));
                    format!("Given.buffer<quantloom::{channel}, {start}, {end}>()")
                }
                Type::Size => "Given.size()".into(),
                Type::F32 => "quantloom::float_from_bits(Given.word())".into(),
                Type::I32 => "int(Given.word())".into(),
                Type::U32 | Type::Bool => "Given.word()".into(),
            };
            let _ = writeln!(reads, "  const auto {name} = {value};");
            if is_output {
                let _ = writeln!(flushes, "  {name}.channel->flush();");
            }
            passed.push(name);
        }
        format!(
            "// Circular buffer 0 must have {} bytes.\n\
             void kernel_main() {{\n  \
               quantloom::Arguments Given;\n  \
               const auto Groups = Given.word();\n  \
               Given.load_tables({});\n\
               {reads}  \
               for (auto Group = Given.first_group(); Group < Given.end_group(); ++Group) {{\n    \
                 {body}{};\n  \
               }}\n\
               {flushes}}}\n",
            layout.bytes,
            4 * layout.tables.len() as u32 / L1Layout::PAGE_BYTES,
            parenthesised(&passed, "    "),
        )
    }
}
