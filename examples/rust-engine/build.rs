use quantloom::{Generator, Operation, Order, Target};

fn main() {
    Generator::new()
        .targets([Target::VulkanBaseline, Target::Cuda])
        .formats(["Q8_0", "Q4_K", "IQ4_NL"])
        .operations([Operation::Gather, Operation::Matmul(Order::Serial)])
        .self_test()
        .build();
}
