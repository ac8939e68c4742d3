// One layer: outputs[token, row] = inputs[token, :] . weights[row, :]. Lengths along a row count vec4s.
override ROWS: u32;
override DEPTH: u32;
// The weights are blocks of ROWS x SPAN, one after another, which side by side make the matrix.
override SPAN: u32;
override RELU: bool;

@group(0) @binding(0) var<storage, read> inputs: array<vec4f>;
@group(0) @binding(1) var<storage, read> weights: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> outputs: array<f32>;

fn weight(row: u32, k: u32) -> vec4f {
    return weights[(k / SPAN * ROWS + row) * SPAN + k % SPAN];
}

fn put(token: u32, row: u32, value: f32) {
    // `max` may swallow a NaN, which the check should see.
    outputs[token * ROWS + row] = select(value, 0.0, RELU && value < 0.0);
}

const LANES = 64u;
var<workgroup> partial: array<f32, LANES>;

// One token, and a workgroup for each row. Neighbouring lanes read neighbouring vec4s, and each keeps
// four reads in flight, so that the bus is the limit. DEPTH is a multiple of 4 * LANES.
@compute @workgroup_size(LANES)
fn matvec(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    var sum = vec4f();
    for (var start = 0u; start < DEPTH; start += 4u * LANES) {
        let k = start + lane + vec4u(0u, 1u, 2u, 3u) * LANES;
        sum += weight(group.x, k.x) * inputs[k.x] + weight(group.x, k.y) * inputs[k.y]
            + weight(group.x, k.z) * inputs[k.z] + weight(group.x, k.w) * inputs[k.w];
    }
    partial[lane] = dot(sum, vec4f(1.0));
    workgroupBarrier();
    if lane == 0u {
        var total = vec4f();
        for (var i = 0u; i < LANES; i += 4u) {
            total += vec4f(partial[i], partial[i + 1u], partial[i + 2u], partial[i + 3u]);
        }
        put(0u, group.x, dot(total, vec4f(1.0)));
    }
}

const TILE = 64u;
const SIDE = 16u;
const STEP = 8u;
const PITCH = TILE + 1u; // Padding spreads a column over the banks of shared memory.
var<workgroup> input_tile: array<vec4f, STEP * PITCH>;
var<workgroup> weight_tile: array<vec4f, STEP * PITCH>;

// A workgroup for each TILE x TILE of the output, of which a lane holds 4 x 4 in registers. Each value
// fetched is used TILE times. Tokens and ROWS are multiples of TILE, and DEPTH is one of STEP.
@compute @workgroup_size(SIDE, SIDE)
fn matmul(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_id) lane: vec3u) {
    let corner = group.xy * TILE;
    let spread = vec4u(0u, 1u, 2u, 3u) * SIDE;
    var sums = mat4x4f();
    for (var start = 0u; start < DEPTH; start += STEP) {
        for (var i = lane.y * SIDE + lane.x; i < TILE * STEP; i += SIDE * SIDE) {
            let line = i / STEP;
            let k = i % STEP;
            input_tile[k * PITCH + line] = inputs[(corner.y + line) * DEPTH + start + k];
            weight_tile[k * PITCH + line] = weight(corner.x + line, start + k);
        }
        workgroupBarrier();
        for (var k = 0u; k < STEP; k++) {
            let r = k * PITCH + lane.x + spread;
            let t = k * PITCH + lane.y + spread;
            sums += transpose(mat4x4f(weight_tile[r.x], weight_tile[r.y], weight_tile[r.z], weight_tile[r.w]))
                * mat4x4f(input_tile[t.x], input_tile[t.y], input_tile[t.z], input_tile[t.w]);
        }
        workgroupBarrier();
    }
    let rows = corner.x + lane.x + spread;
    let tokens = corner.y + lane.y + spread;
    put_four(tokens.x, rows, sums[0]);
    put_four(tokens.y, rows, sums[1]);
    put_four(tokens.z, rows, sums[2]);
    put_four(tokens.w, rows, sums[3]);
}

fn put_four(token: u32, rows: vec4u, values: vec4f) {
    put(token, rows.x, values.x);
    put(token, rows.y, values.y);
    put(token, rows.z, values.z);
    put(token, rows.w, values.w);
}
