// RUN: tosa-rescale-opt --lower-to-integer-tosa=target=ethos-u55 --split-input-file --verify-diagnostics %s

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
func.func @main(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4xi1> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  // expected-error @below {{'tosa.greater' cannot run on ethos-u55, which has no booleans}}
  %r = tosa.greater %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  return %r : tensor<4xi1>
}

// -----

!a = !quant.uniform<i8:f32, 0.05:-3>
func.func @main(%q0: tensor<1x2x2x!a>, %i: tensor<1x3xi32>) -> tensor<1x3x2x!a> {
  %x = quant.dcast %q0 : tensor<1x2x2x!a> to tensor<1x2x2xf32>
  // expected-error @below {{'tosa.gather' cannot run on ethos-u55}}
  %r = tosa.gather %x, %i : (tensor<1x2x2xf32>, tensor<1x3xi32>) -> tensor<1x3x2xf32>
  %q = quant.qcast %r : tensor<1x3x2xf32> to tensor<1x3x2x!a>
  return %q : tensor<1x3x2x!a>
}

// -----

!a = !quant.uniform<i8:f32, 0.05:-3>
func.func @main(%p: tensor<i1>, %x: tensor<4x!a>) -> tensor<4x!a> {
  // expected-error @below {{'tosa.while_loop' cannot run on ethos-u55, which has no control flow}}
  %r = tosa.while_loop (%u = %x) : (tensor<4x!a>) -> tensor<4x!a> {
    tosa.yield %p : tensor<i1>
  } do {
  ^bb0(%v: tensor<4x!a>):
    tosa.yield %v : tensor<4x!a>
  }
  return %r : tensor<4x!a>
}
