// RUN: tosa-rescale-opt --lower-to-integer-tosa --split-input-file --verify-diagnostics %s

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{in a model that is not quantized; quantize it first}}
  %r = tosa.tanh %x : (tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

!a = !quant.uniform<i8:f32, 0.05:-3>
!c = !quant.uniform<i8:f32, 0.07:5>
func.func @main(%q0: tensor<4x!a>, %y: tensor<4xf32> {tosa.name = "gain"}) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  // expected-error @below {{'tosa.add' reads the float argument 1 ('gain'), which is never quantized}}
  %r = tosa.add %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// -----

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
// expected-error @below {{is quantized in several ways}}
func.func @main(%x: tensor<4xf32>) -> (tensor<4x!a>, tensor<4x!b>) {
  %0 = quant.qcast %x : tensor<4xf32> to tensor<4x!a>
  %1 = quant.qcast %x : tensor<4xf32> to tensor<4x!b>
  return %0, %1 : tensor<4x!a>, tensor<4x!b>
}

// -----

!a = !quant.uniform<i8:f32, 0.05:-3>
func.func @main(%q: tensor<4x!a>) -> tensor<4xf32> {
  %x = quant.dcast %q : tensor<4x!a> to tensor<4xf32>
  // expected-error @below {{stays in float, because result 0 of the function is never quantized}}
  %r = tosa.exp %x : (tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
!c = !quant.uniform<i8:f32, 0.07:5>
// Each op that has no rule is reported, and no op that only follows one.
func.func @main(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  // expected-error @below {{'tosa.pow' has no integer form}}
  %p = tosa.pow %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  // expected-error @below {{'tosa.pow' has no integer form}}
  %m = tosa.pow %y, %x : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %r = tosa.add %p, %m : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// -----

!a = !quant.uniform<i8:f32, 0.05:-3>
!c = !quant.uniform<i8:f32, 0.07:5>
func.func @main(%q0: tensor<1x4x4x2x!a>) -> tensor<1x4x4x2x!c> {
  %x = quant.dcast %q0 : tensor<1x4x4x2x!a> to tensor<1x4x4x2xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %bias = "tosa.const"() <{values = dense<0.5> : tensor<2xf32>}> : () -> tensor<2xf32>
  %w = "tosa.const"() <{values = dense<0.3> : tensor<2x1x1x2xf32>}> : () -> tensor<2x1x1x2xf32>
  // expected-error @below {{weights that are never quantized}}
  %r = tosa.conv2d %x, %w, %bias, %zero, %zero {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>} : (tensor<1x4x4x2xf32>, tensor<2x1x1x2xf32>, tensor<2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x4x2xf32>
  %q = quant.qcast %r : tensor<1x4x4x2xf32> to tensor<1x4x4x2x!c>
  return %q : tensor<1x4x4x2x!c>
}

// -----

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
!fine = !quant.uniform<i8:f32, 1.0e-09>
func.func @main(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4x!fine> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  %s = tosa.add %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  // expected-error @below {{too steep or too large to tabulate}}
  %r = tosa.sin %s : (tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!fine>
  return %q : tensor<4x!fine>
}

// -----

!a = !quant.uniform<i8:f32, 0.05:-3>
!c = !quant.uniform<i8:f32, 0.07:5>
!odd = !quant.uniform<i8:f32, 0.0337>
func.func @main(%q0: tensor<4x!a>, %q1: tensor<4x!odd>, %q2: tensor<4x!c>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!odd> to tensor<4xf32>
  %z = quant.dcast %q2 : tensor<4x!c> to tensor<4xf32>
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %s = tosa.add %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %i = tosa.reciprocal %s : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error @below {{cannot keep the numeric promise here}}
  %r = tosa.mul %z, %i, %shift : (tensor<4xf32>, tensor<4xf32>, tensor<1xi8>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// -----

// expected-error @below {{the zero point 300 is out of the storage type's range, -128 to 127}}
func.func @main(%x: tensor<4x!quant.uniform<i8:f32, 0.1:300>>) -> tensor<4x!quant.uniform<i8:f32, 0.1:300>> {
  return %x : tensor<4x!quant.uniform<i8:f32, 0.1:300>>
}

// -----

// expected-error @below {{the 2 scales do not match axis 0}}
func.func @main(%x: tensor<4x!quant.uniform<i8:f32:0, {0.1, 0.2}>>) -> tensor<4x!quant.uniform<i8:f32:0, {0.1, 0.2}>> {
  return %x : tensor<4x!quant.uniform<i8:f32:0, {0.1, 0.2}>>
}

// -----

!a = !quant.uniform<i8:f32, 0.05:-3>
// expected-error @below {{is dynamic; integer TOSA needs static shapes}}
func.func @main(%x: tensor<?x!a>) -> tensor<?x!a> {
  return %x : tensor<?x!a>
}

// -----

!a = !quant.uniform<i8:f32, 0.05:-3>
func.func @main(%p: tensor<i1>, %q: tensor<4x!a>) -> tensor<i1> {
  %x = quant.dcast %q : tensor<4x!a> to tensor<4xf32>
  // expected-error @below {{has no bound, so no integer can carry it}}
  %r = tosa.while_loop (%u = %x) : (tensor<4xf32>) -> tensor<4xf32> {
    tosa.yield %p : tensor<i1>
  } do {
  ^bb0(%v: tensor<4xf32>):
    %next = tosa.add %v, %x : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
    tosa.yield %next : tensor<4xf32>
  }
  %m = tosa.argmax %r {axis = 0 : i32} : (tensor<4xf32>) -> tensor<i32>
  %t = tosa.cast %m : (tensor<i32>) -> tensor<i1>
  return %t : tensor<i1>
}
