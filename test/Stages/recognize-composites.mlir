// RUN: tosa-rescale-opt --recognize-composites %s | FileCheck %s

// No result is quantized, so the whole job writes each composite op as TOSA again.
// The output is recognized as the same op, and a second run changes nothing.
// RUN: tosa-rescale-opt --insert-rescales %s -o %t
// RUN: not grep tosa_rescale %t
// RUN: tosa-rescale-opt --recognize-composites %t | FileCheck %s
// RUN: tosa-rescale-opt --insert-rescales %t | diff %t -

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
!t = tensor<2x4xf32>
!row = tensor<2x1xf32>
!one = tensor<1x1xf32>

// CHECK-LABEL: @softmax(
// CHECK-NEXT: %[[X:.*]] = quant.dcast
// CHECK-NEXT: tosa_rescale.softmax %[[X]] over [1]
// CHECK-NEXT: return
func.func @softmax(%q: tensor<2x4x!a>) -> !t {
  %shift = "tosa.const"() {values = dense<0> : tensor<1xi8>} : () -> tensor<1xi8>
  %x = quant.dcast %q : tensor<2x4x!a> to !t
  %top = tosa.reduce_max %x {axis = 1 : i32} : (!t) -> !row
  %d = tosa.sub %x, %top : (!t, !row) -> !t
  %e = tosa.exp %d : (!t) -> !t
  %sum = tosa.reduce_sum %e {axis = 1 : i32} : (!t) -> !row
  %inverse = tosa.reciprocal %sum : (!row) -> !row
  %r = tosa.mul %e, %inverse, %shift : (!t, !row, tensor<1xi8>) -> !t
  return %r : !t
}

// CHECK-LABEL: @not_quantized(
// CHECK-NOT: tosa_rescale
// CHECK: return
func.func @not_quantized(%x: !t) -> !t {
  %shift = "tosa.const"() {values = dense<0> : tensor<1xi8>} : () -> tensor<1xi8>
  %top = tosa.reduce_max %x {axis = 1 : i32} : (!t) -> !row
  %d = tosa.sub %x, %top : (!t, !row) -> !t
  %e = tosa.exp %d : (!t) -> !t
  %sum = tosa.reduce_sum %e {axis = 1 : i32} : (!t) -> !row
  %inverse = tosa.reciprocal %sum : (!row) -> !row
  %r = tosa.mul %e, %inverse, %shift : (!t, !row, tensor<1xi8>) -> !t
  return %r : !t
}

// The difference has another reader, and stays for it.
// CHECK-LABEL: @log_softmax(
// CHECK: %[[D:.*]] = tosa.sub
// CHECK-NEXT: %[[L:.*]] = tosa_rescale.log_sum_exp
// CHECK-NEXT: tosa.sub %[[D]], %[[L]]
func.func @log_softmax(%q: tensor<2x4x!a>) -> !t {
  %x = quant.dcast %q : tensor<2x4x!a> to !t
  %top = tosa.reduce_max %x {axis = 1 : i32} : (!t) -> !row
  %d = tosa.sub %x, %top : (!t, !row) -> !t
  %e = tosa.exp %d : (!t) -> !t
  %sum = tosa.reduce_sum %e {axis = 1 : i32} : (!t) -> !row
  %log = tosa.log %sum : (!row) -> !row
  %r = tosa.sub %d, %log : (!t, !row) -> !t
  return %r : !t
}

// CHECK-LABEL: @layer_norm(
// CHECK-NEXT: quant.dcast
// CHECK-NEXT: tosa_rescale.normalize {{.*}} {centred = true, epsilon = 5.000000e-01 : f64, gain = 2.0
// CHECK-NEXT: return
func.func @layer_norm(%q: tensor<2x4x!a>) -> !t {
  %shift = "tosa.const"() {values = dense<0> : tensor<1xi8>} : () -> tensor<1xi8>
  %quarter = "tosa.const"() {values = dense<0.25> : !one} : () -> !one
  %epsilon = "tosa.const"() {values = dense<0.125> : !one} : () -> !one
  %x = quant.dcast %q : tensor<2x4x!a> to !t
  %sum = tosa.reduce_sum %x {axis = 1 : i32} : (!t) -> !row
  %mean = tosa.mul %sum, %quarter, %shift : (!row, !one, tensor<1xi8>) -> !row
  %d = tosa.sub %x, %mean : (!t, !row) -> !t
  %square = tosa.mul %d, %d, %shift : (!t, !t, tensor<1xi8>) -> !t
  %squares = tosa.reduce_sum %square {axis = 1 : i32} : (!t) -> !row
  %variance = tosa.mul %squares, %quarter, %shift : (!row, !one, tensor<1xi8>) -> !row
  %padded = tosa.add %variance, %epsilon : (!row, !one) -> !row
  %inverse = tosa.rsqrt %padded : (!row) -> !row
  %r = tosa.mul %d, %inverse, %shift : (!t, !row, tensor<1xi8>) -> !t
  return %r : !t
}
