// RUN: tosa-rescale-opt --simplify-quantized %s | FileCheck %s

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
!t = tensor<4xf32>

// CHECK-LABEL: @repeated(
// CHECK: %[[X:.*]] = tosa.tanh
// CHECK-NEXT: tosa.add %[[X]], %[[X]]
func.func @repeated(%q: tensor<4x!a>) -> !t {
  %x = quant.dcast %q : tensor<4x!a> to !t
  %a = tosa.tanh %x : (!t) -> !t
  %b = tosa.tanh %x : (!t) -> !t
  %r = tosa.add %a, %b : (!t, !t) -> !t
  return %r : !t
}

// The first quantize gives the codes that there are already. The second rounds.
// CHECK-LABEL: @quantizes(
// CHECK-NEXT: quant.dcast
// CHECK-NEXT: quant.qcast {{.*}}2.000000e-02
// CHECK-NEXT: quant.dcast
// CHECK-NEXT: return
func.func @quantizes(%q: tensor<4x!a>) -> !t {
  %x = quant.dcast %q : tensor<4x!a> to !t
  %same = quant.qcast %x : !t to tensor<4x!a>
  %y = quant.dcast %same : tensor<4x!a> to !t
  %other = quant.qcast %y : !t to tensor<4x!b>
  %z = quant.dcast %other : tensor<4x!b> to !t
  return %z : !t
}

// CHECK-LABEL: @square(
// CHECK: tosa.mul %[[X:.*]], %[[X]],
func.func @square(%q: tensor<4x!a>) -> !t {
  %x = quant.dcast %q : tensor<4x!a> to !t
  %two = "tosa.const"() {values = dense<2.0> : tensor<1xf32>} : () -> tensor<1xf32>
  %r = tosa.pow %x, %two : (!t, tensor<1xf32>) -> !t
  return %r : !t
}
