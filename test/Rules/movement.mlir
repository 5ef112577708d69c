// RUN: tosa-rescale-opt --insert-rescales %s | FileCheck %s
// RUN: tosa-rescale-opt --insert-rescales %s -o %t
// RUN: tosa-rescale-opt --insert-rescales %t | diff %t -

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
!c = !quant.uniform<i8:f32, 0.07:5>

// CHECK-LABEL: @pad_with_the_zero_point(
// CHECK: %[[FILL:.*]] = "tosa.const"() <{values = dense<-3> : tensor<1xi8>}>
// CHECK: tosa.pad %{{.*}}, %{{.*}}, %[[FILL]]
func.func @pad_with_the_zero_point(%q0: tensor<4x!a>) -> tensor<6x!a> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %p = tosa.const_shape {values = dense<[1, 1]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %r = tosa.pad %x, %p, %zero : (tensor<4xf32>, !tosa.shape<2>, tensor<1xf32>) -> tensor<6xf32>
  %q = quant.qcast %r : tensor<6xf32> to tensor<6x!a>
  return %q : tensor<6x!a>
}

// CHECK-LABEL: @concat(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: tosa.rescale
// CHECK: tosa.concat {{.*}}tensor<8xi8>
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @concat(%q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<8x!a> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  %r = tosa.concat %x, %y {axis = 0 : i32} : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
  %q = quant.qcast %r : tensor<8xf32> to tensor<8x!a>
  return %q : tensor<8x!a>
}

// CHECK-LABEL: @reshape(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.reshape {{.*}}tensor<2x2xi8>
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @reshape(%q0: tensor<4x!a>) -> tensor<2x2x!a> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %s = tosa.const_shape {values = dense<[2, 2]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %r = tosa.reshape %x, %s : (tensor<4xf32>, !tosa.shape<2>) -> tensor<2x2xf32>
  %q = quant.qcast %r : tensor<2x2xf32> to tensor<2x2x!a>
  return %q : tensor<2x2x!a>
}

// CHECK-LABEL: @slice(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.slice {{.*}}tensor<2xi8>
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @slice(%q0: tensor<4x!a>) -> tensor<2x!a> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %s = tosa.const_shape {values = dense<[2]> : tensor<1xindex>} : () -> !tosa.shape<1>
  %r = tosa.slice %x, %s, %s : (tensor<4xf32>, !tosa.shape<1>, !tosa.shape<1>) -> tensor<2xf32>
  %q = quant.qcast %r : tensor<2xf32> to tensor<2x!a>
  return %q : tensor<2x!a>
}

// CHECK-LABEL: @gather(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.gather {{.*}}tensor<1x3x2xi8>
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @gather(%q0: tensor<1x2x2x!a>) -> tensor<1x3x2x!a> {
  %x = quant.dcast %q0 : tensor<1x2x2x!a> to tensor<1x2x2xf32>
  %i = "tosa.const"() <{values = dense<[[1, 0, 1]]> : tensor<1x3xi32>}> : () -> tensor<1x3xi32>
  %r = tosa.gather %x, %i : (tensor<1x2x2xf32>, tensor<1x3xi32>) -> tensor<1x3x2xf32>
  %q = quant.qcast %r : tensor<1x3x2xf32> to tensor<1x3x2x!a>
  return %q : tensor<1x3x2x!a>
}

// CHECK-LABEL: @bilinear(
// CHECK-NOT: tosa.rescale
// CHECK: tosa.resize {{.*}}tensor<1x7x7x2xi32>
// CHECK-NOT: tosa.rescale
// CHECK: tosa.rescale
// CHECK-NOT: {{tosa.rescale|f32>}}
// CHECK: return
func.func @bilinear(%q0: tensor<1x4x4x2x!a>) -> tensor<1x7x7x2x!a> {
  %x = quant.dcast %q0 : tensor<1x4x4x2x!a> to tensor<1x4x4x2xf32>
  %s = tosa.const_shape {values = dense<[2, 1, 2, 1]> : tensor<4xindex>} : () -> !tosa.shape<4>
  %o = tosa.const_shape {values = dense<[0, 0]> : tensor<2xindex>} : () -> !tosa.shape<2>
  %r = tosa.resize %x, %s, %o, %o {mode = BILINEAR} : (tensor<1x4x4x2xf32>, !tosa.shape<4>, !tosa.shape<2>, !tosa.shape<2>) -> tensor<1x7x7x2xf32>
  %q = quant.qcast %r : tensor<1x7x7x2xf32> to tensor<1x7x7x2x!a>
  return %q : tensor<1x7x7x2x!a>
}

// CHECK-LABEL: @transposes_cancel(
// CHECK-NOT: tosa.transpose
// CHECK: tosa.table
// CHECK-NOT: tosa.transpose
// CHECK: return
func.func @transposes_cancel(%q0: tensor<1x4x4x2x!a>) -> tensor<1x4x4x2x!c> {
  %x = quant.dcast %q0 : tensor<1x4x4x2x!a> to tensor<1x4x4x2xf32>
  %t = tosa.transpose %x {perms = array<i32: 0, 3, 1, 2>} : (tensor<1x4x4x2xf32>) -> tensor<1x2x4x4xf32>
  %h = tosa.tanh %t : (tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
  %r = tosa.transpose %h {perms = array<i32: 0, 2, 3, 1>} : (tensor<1x2x4x4xf32>) -> tensor<1x4x4x2xf32>
  %q = quant.qcast %r : tensor<1x4x4x2xf32> to tensor<1x4x4x2x!c>
  return %q : tensor<1x4x4x2x!c>
}
