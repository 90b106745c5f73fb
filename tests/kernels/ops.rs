use cuda_device::{DisjointSlice, kernel};

#[kernel]
pub fn cube(a: f32, x: &[f32], mut y: DisjointSlice<f32>) {
    if let Some((y, i)) = y.get_mut_indexed() {
        let x = x[i.get()];
        *y = a * x * x * x;
    }
}

#[kernel]
pub fn cube_backward(grad_y: &[f32], a: f32, x: &[f32], mut grad_x: DisjointSlice<f32>) {
    if let Some((grad, i)) = grad_x.get_mut_indexed() {
        *grad = 3.0 * a * x[i.get()] * x[i.get()] * grad_y[i.get()];
    }
}
