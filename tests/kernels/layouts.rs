use cuda_device::{DisjointSlice, Uniform, kernel, thread};

type Real = f32;
type Output<'a> = DisjointSlice<'a, Real>;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Particle {
    kind: u8,
    mass: f64,
    position: [Real; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Complex {
    re: f32,
    im: f32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Settings {
    on: bool,
    shift: Complex,
    steps: [u16; 2],
}

pub struct Loose {
    a: u8,
    b: u32,
}

#[kernel]
pub fn aliases(x: &[Real], k: Uniform<u32>, mut out: Output) {
    if let Some(o) = out.get_mut(thread::index_1d()) {
        *o = x[thread::index_1d().get()] * k.get() as Real;
    }
}

#[kernel]
pub unsafe fn pointers(x: *const i64, offset: &i64, out: *mut i64) {
    let i = thread::index_1d().get();
    unsafe { *out.add(i) = *x.add(i) + offset };
}

#[kernel]
pub fn advance(mut particles: DisjointSlice<Particle>) {
    if let Some(p) = particles.get_mut(thread::index_1d()) {
        p.position[p.kind as usize] += p.mass as f32;
    }
}

#[kernel]
pub fn shift(settings: Settings, mut z: DisjointSlice<Complex>) {
    if let Some(z) = z.get_mut(thread::index_1d()) {
        if settings.on {
            z.re += settings.shift.re * settings.steps[0] as f32;
            z.im += settings.shift.im * settings.steps[1] as f32;
        }
    }
}

#[kernel]
pub fn loose(given: Loose, out: &mut [u32]) {
    out[0] = given.a as u32 + given.b;
}
