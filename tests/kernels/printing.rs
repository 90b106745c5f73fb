use cuda_device::{gpu_printf, kernel, thread};

#[kernel]
pub fn hello() {
    let i = thread::index_1d().get();
    gpu_printf!("thread {}\n", i);
}

#[kernel]
pub fn formats(n: i32, x: f32) {
    gpu_printf!("100% plain é {{}}\n");
    gpu_printf!("{} {:5}|{:-5}|{:05}|{:+} {:#x} {:X} {:o}\n", n, n, n, -n, n, n, n, n);
    gpu_printf!("{:c}{:.2f} {:e} {:g} {:c}{:c}", '[', x, x, x, ']', '\n');
}

#[kernel]
pub fn last_words(x: &[u32]) {
    gpu_printf!("about to read {}\n", x.len());
    gpu_printf!("read {}\n", x[3]);
}
