// RUN: tosa-rescale-opt --insert-rescales %s | FileCheck %s
// RUN: tosa-rescale-opt --insert-rescales %s -o %t
// RUN: tosa-rescale-opt --insert-rescales %t | diff %t -

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
!c = !quant.uniform<i8:f32, 0.07:5>
!w = !quant.uniform<i16:f32, 0.001>

// CHECK-LABEL: @conv2d(
// CHECK: dense<500> : tensor<2xi32>
// CHECK-NOT: tosa.rescale
// CHECK: tosa.conv2d {{.*}}acc_type = i32
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @conv2d(%q0: tensor<1x4x4x2x!a>) -> tensor<1x4x4x2x!c> {
  %x = quant.dcast %q0 : tensor<1x4x4x2x!a> to tensor<1x4x4x2xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %bias = "tosa.const"() <{values = dense<0.5> : tensor<2xf32>}> : () -> tensor<2xf32>
  %codes = "tosa.const"() <{values = dense<3> : tensor<2x1x1x2xi8>}> : () -> tensor<2x1x1x2xi8>
  %stored = quant.scast %codes : tensor<2x1x1x2xi8> to tensor<2x1x1x2x!b>
  %w = quant.dcast %stored : tensor<2x1x1x2x!b> to tensor<2x1x1x2xf32>
  %r = tosa.conv2d %x, %w, %bias, %zero, %zero {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>} : (tensor<1x4x4x2xf32>, tensor<2x1x1x2xf32>, tensor<2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x4x2xf32>
  %q = quant.qcast %r : tensor<1x4x4x2xf32> to tensor<1x4x4x2x!c>
  return %q : tensor<1x4x4x2x!c>
}

// CHECK-LABEL: @depthwise(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.depthwise_conv2d
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @depthwise(%q0: tensor<1x4x4x2x!a>) -> tensor<1x4x4x2x!c> {
  %x = quant.dcast %q0 : tensor<1x4x4x2x!a> to tensor<1x4x4x2xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %bias = "tosa.const"() <{values = dense<0.5> : tensor<2xf32>}> : () -> tensor<2xf32>
  %codes = "tosa.const"() <{values = dense<3> : tensor<1x1x2x1xi8>}> : () -> tensor<1x1x2x1xi8>
  %stored = quant.scast %codes : tensor<1x1x2x1xi8> to tensor<1x1x2x1x!b>
  %w = quant.dcast %stored : tensor<1x1x2x1x!b> to tensor<1x1x2x1xf32>
  %r = tosa.depthwise_conv2d %x, %w, %bias, %zero, %zero {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>} : (tensor<1x4x4x2xf32>, tensor<1x1x2x1xf32>, tensor<2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x4x2xf32>
  %q = quant.qcast %r : tensor<1x4x4x2xf32> to tensor<1x4x4x2x!c>
  return %q : tensor<1x4x4x2x!c>
}

// CHECK-LABEL: @transposed(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.transpose_conv2d
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @transposed(%q0: tensor<1x4x4x2x!a>) -> tensor<1x4x4x2x!c> {
  %x = quant.dcast %q0 : tensor<1x4x4x2x!a> to tensor<1x4x4x2xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %bias = "tosa.const"() <{values = dense<0.5> : tensor<2xf32>}> : () -> tensor<2xf32>
  %codes = "tosa.const"() <{values = dense<3> : tensor<2x1x1x2xi8>}> : () -> tensor<2x1x1x2xi8>
  %stored = quant.scast %codes : tensor<2x1x1x2xi8> to tensor<2x1x1x2x!b>
  %w = quant.dcast %stored : tensor<2x1x1x2x!b> to tensor<2x1x1x2xf32>
  %r = tosa.transpose_conv2d %x, %w, %bias, %zero, %zero {acc_type = f32, out_pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>} : (tensor<1x4x4x2xf32>, tensor<2x1x1x2xf32>, tensor<2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x4x2xf32>
  %q = quant.qcast %r : tensor<1x4x4x2xf32> to tensor<1x4x4x2x!c>
  return %q : tensor<1x4x4x2x!c>
}

// CHECK-LABEL: @int16(
// CHECK: tosa.conv2d {{.*}}acc_type = i48
// CHECK: tosa.rescale {{.*}}scale32 = false
// CHECK-NOT: f32>
// CHECK: return
func.func @int16(%q0: tensor<1x4x4x2x!w>) -> tensor<1x4x4x2x!w> {
  %x = quant.dcast %q0 : tensor<1x4x4x2x!w> to tensor<1x4x4x2xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %bias = "tosa.const"() <{values = dense<0.5> : tensor<2xf32>}> : () -> tensor<2xf32>
  %codes = "tosa.const"() <{values = dense<3> : tensor<2x1x1x2xi8>}> : () -> tensor<2x1x1x2xi8>
  %stored = quant.scast %codes : tensor<2x1x1x2xi8> to tensor<2x1x1x2x!b>
  %w = quant.dcast %stored : tensor<2x1x1x2x!b> to tensor<2x1x1x2xf32>
  %r = tosa.conv2d %x, %w, %bias, %zero, %zero {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>} : (tensor<1x4x4x2xf32>, tensor<2x1x1x2xf32>, tensor<2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x4x2xf32>
  %q = quant.qcast %r : tensor<1x4x4x2xf32> to tensor<1x4x4x2x!w>
  return %q : tensor<1x4x4x2x!w>
}

// CHECK-LABEL: @linear(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.conv2d
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @linear(%q0: tensor<1x2x2x!a>) -> tensor<1x2x2x!c> {
  %x = quant.dcast %q0 : tensor<1x2x2x!a> to tensor<1x2x2xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %codes = "tosa.const"() <{values = dense<3> : tensor<1x2x2xi8>}> : () -> tensor<1x2x2xi8>
  %stored = quant.scast %codes : tensor<1x2x2xi8> to tensor<1x2x2x!b>
  %w = quant.dcast %stored : tensor<1x2x2x!b> to tensor<1x2x2xf32>
  %r = tosa.matmul %x, %w, %zero, %zero : (tensor<1x2x2xf32>, tensor<1x2x2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x2x2xf32>
  %q = quant.qcast %r : tensor<1x2x2xf32> to tensor<1x2x2x!c>
  return %q : tensor<1x2x2x!c>
}

// CHECK-LABEL: @matmul(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.matmul
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @matmul(%q0: tensor<1x2x2x!a>, %q1: tensor<1x2x2x!b>) -> tensor<1x2x2x!c> {
  %x = quant.dcast %q0 : tensor<1x2x2x!a> to tensor<1x2x2xf32>
  %y = quant.dcast %q1 : tensor<1x2x2x!b> to tensor<1x2x2xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %r = tosa.matmul %x, %y, %zero, %zero : (tensor<1x2x2xf32>, tensor<1x2x2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x2x2xf32>
  %q = quant.qcast %r : tensor<1x2x2xf32> to tensor<1x2x2x!c>
  return %q : tensor<1x2x2x!c>
}
