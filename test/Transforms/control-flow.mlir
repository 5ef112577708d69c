// RUN: tosa-rescale-opt --insert-rescales %s | FileCheck %s
// RUN: tosa-rescale-opt --insert-rescales %s -o %t
// RUN: tosa-rescale-opt --insert-rescales %t | diff %t -
// RUN: tosa-rescale-opt --lower-to-integer-tosa %s | FileCheck %s --check-prefix=TOSA

!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
!c = !quant.uniform<i8:f32, 0.07:5>
!fine = !quant.uniform<i8:f32, 1.0e-09>

// CHECK-LABEL: @branch(
// CHECK: tosa.cond_if {{.*}} -> tensor<4xi8>
// CHECK: tosa.rescale
// CHECK: tosa.yield
// CHECK: tosa.rescale
// CHECK: tosa.yield
// CHECK-NOT: tosa.rescale
func.func @branch(%p: tensor<i1>, %q0: tensor<4x!a>, %q1: tensor<4x!b>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!b> to tensor<4xf32>
  %r = tosa.cond_if %p (%u = %x, %v = %y) : tensor<i1> (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%u: tensor<4xf32>, %v: tensor<4xf32>):
    tosa.yield %u : tensor<4xf32>
  } else {
  ^bb0(%u: tensor<4xf32>, %v: tensor<4xf32>):
    tosa.yield %v : tensor<4xf32>
  }
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @scf_branch_of_one_quantization(
// CHECK-NOT: tosa.rescale
// CHECK: scf.if {{.*}} -> (tensor<4xi8>)
// CHECK-NOT: tosa.rescale
// TOSA-LABEL: @scf_branch_of_one_quantization(
// TOSA: tosa.cond_if {{.*}}(tensor<4xi8>, tensor<4xi8>) -> tensor<4xi8>
func.func @scf_branch_of_one_quantization(%p: tensor<1xi1>, %q0: tensor<4x!a>, %q1: tensor<4x!a>) -> tensor<4x!a> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %q1 : tensor<4x!a> to tensor<4xf32>
  %first = arith.constant 0 : index
  %test = tensor.extract %p[%first] : tensor<1xi1>
  %r = scf.if %test -> tensor<4xf32> {
    scf.yield %x : tensor<4xf32>
  } else {
    scf.yield %y : tensor<4xf32>
  }
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!a>
  return %q : tensor<4x!a>
}

// CHECK-LABEL: @carried_in_its_own_quantization(
// CHECK: scf.for {{.*}} -> (tensor<4xi8>)
// TOSA-LABEL: @carried_in_its_own_quantization(
// TOSA-NOT: scf.
// TOSA: tosa.while_loop
func.func @carried_in_its_own_quantization(%q0: tensor<4x!a>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %end = arith.constant 3 : index
  %r = scf.for %n = %zero to %end step %one iter_args(%v = %x) -> tensor<4xf32> {
    %t = tosa.tanh %v : (tensor<4xf32>) -> tensor<4xf32>
    %i = quant.qcast %t : tensor<4xf32> to tensor<4x!a>
    %next = quant.dcast %i : tensor<4x!a> to tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @carried_wide(
// CHECK: scf.for {{.*}} -> (tensor<4xi32>)
// TOSA-LABEL: @carried_wide(
// TOSA-NOT: scf.
// TOSA: tosa.while_loop
func.func @carried_wide(%q0: tensor<4x!a>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %end = arith.constant 3 : index
  %r = scf.for %n = %zero to %end step %one iter_args(%v = %x) -> tensor<4xf32> {
    %t = tosa.tanh %v : (tensor<4xf32>) -> tensor<4xf32>
    %i = quant.qcast %t : tensor<4xf32> to tensor<4x!b>
    %next = quant.dcast %i : tensor<4x!b> to tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @carried_apart(
// CHECK: scf.for {{.*}} -> (tensor<4xi8>, tensor<4xi8>)
// TOSA-LABEL: @carried_apart(
// TOSA-NOT: scf.
// TOSA: tosa.while_loop
func.func @carried_apart(%q0: tensor<4x!a>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %end = arith.constant 3 : index
  %r = scf.for %n = %zero to %end step %one iter_args(%v = %x) -> tensor<4xf32> {
    %t = tosa.tanh %v : (tensor<4xf32>) -> tensor<4xf32>
    %i = quant.qcast %t : tensor<4xf32> to tensor<4x!fine>
    %next = quant.dcast %i : tensor<4x!fine> to tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @scf_while(
// CHECK: scf.while {{.*}} : (tensor<4xi8>) -> tensor<4xi8>
// TOSA-LABEL: @scf_while(
// TOSA-NOT: scf.
// TOSA: tosa.while_loop
func.func @scf_while(%p: tensor<i1>, %q0: tensor<4x!a>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %r = scf.while (%u = %x) : (tensor<4xf32>) -> tensor<4xf32> {
    %test = tensor.extract %p[] : tensor<i1>
    scf.condition(%test) %u : tensor<4xf32>
  } do {
  ^bb0(%v: tensor<4xf32>):
    %t = tosa.tanh %v : (tensor<4xf32>) -> tensor<4xf32>
    %i = quant.qcast %t : tensor<4xf32> to tensor<4x!a>
    %next = quant.dcast %i : tensor<4x!a> to tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}

// CHECK-LABEL: @while_loop(
// CHECK: tosa.while_loop {{.*}} : (tensor<4xi32>) -> tensor<4xi32>
// TOSA-LABEL: @while_loop(
// TOSA-NOT: scf.
// TOSA: tosa.while_loop
func.func @while_loop(%p: tensor<i1>, %q0: tensor<4x!a>) -> tensor<4x!c> {
  %x = quant.dcast %q0 : tensor<4x!a> to tensor<4xf32>
  %r = tosa.while_loop (%u = %x) : (tensor<4xf32>) -> tensor<4xf32> {
    tosa.yield %p : tensor<i1>
  } do {
  ^bb0(%v: tensor<4xf32>):
    %t = tosa.tanh %v : (tensor<4xf32>) -> tensor<4xf32>
    %i = quant.qcast %t : tensor<4xf32> to tensor<4x!b>
    %next = quant.dcast %i : tensor<4x!b> to tensor<4xf32>
    tosa.yield %next : tensor<4xf32>
  }
  %q = quant.qcast %r : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}
