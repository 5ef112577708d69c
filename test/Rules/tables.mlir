// RUN: tosa-rescale-opt --insert-rescales %s | FileCheck %s
// RUN: tosa-rescale-opt --insert-rescales %s -o %t
// RUN: tosa-rescale-opt --insert-rescales %t | diff %t -

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
!c = !quant.uniform<i8:f32, 0.07:5>
!w = !quant.uniform<i16:f32, 0.001>

// CHECK-LABEL: @stretch(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.table {{.*}}tensor<256xi8>
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @stretch(%q0: tensor<4x!a>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %shift = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %s = tosa.sigmoid %x : (tensor<4xf32>) -> tensor<4xf32>
  %r = tosa.mul %x, %s, %shift : (tensor<4xf32>, tensor<4xf32>, tensor<1xi8>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @inner_quantize(
// CHECK: tosa.table
// CHECK-NOT: tosa.table
// CHECK: return
func.func @inner_quantize(%q0: tensor<4x!a>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %t = tosa.tanh %x : (tensor<4xf32>) -> tensor<4xf32>
  %i = quant.qcast %t : tensor<4xf32> to tensor<4x!b>
  %d = quant.dcast %i : tensor<4x!b> to tensor<4xf32>
  %r = tosa.exp %d : (tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @smooth_int16(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.table {{.*}}tensor<513xi16>
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @smooth_int16(%q0: tensor<4x!w>) -> tensor<4x!w> {
  %x = quant.dcast %q0 : tensor<4x!w> to tensor<4xf32>
  %r = tosa.sigmoid %x : (tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!w>
  return %q : tensor<4x!w>
}

// CHECK-LABEL: @steep_int16(
// CHECK: tosa.table
// CHECK: tosa.table
// CHECK: tosa.add
// CHECK-NOT: f32>
// CHECK: return
func.func @steep_int16(%q0: tensor<4x!w>) -> tensor<4x!w> {
  %x = quant.dcast %q0 : tensor<4x!w> to tensor<4xf32>
  %r = tosa.rsqrt %x : (tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!w>
  return %q : tensor<4x!w>
}
