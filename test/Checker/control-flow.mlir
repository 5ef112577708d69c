// RUN: tosa-rescale-opt --verify-rescales=annotate %s | FileCheck %s

// CHECK-LABEL: @counter_up_to_an_argument
func.func @counter_up_to_an_argument(%n: tensor<1xi32>) {
  %zero = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %r:2 = tosa.while_loop (%i = %zero, %limit = %n) : (tensor<1xi32>, tensor<1xi32>) -> (tensor<1xi32>, tensor<1xi32>) {
    %done = tosa.greater_equal %i, %limit : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi1>
    %more = tosa.logical_not %done : (tensor<1xi1>) -> tensor<1xi1>
    tosa.yield %more : tensor<1xi1>
  } do {
  ^body(%i: tensor<1xi32>, %limit: tensor<1xi32>):
    %one = "tosa.const"() <{values = dense<1> : tensor<1xi32>}> : () -> tensor<1xi32>
    // CHECK: tosa.add {{.*}}range = [1, 2147483647]
    %next = tosa.add %i, %one : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
    tosa.yield %next, %limit : tensor<1xi32>, tensor<1xi32>
  }
  return
}

// CHECK-LABEL: @countdown_with_a_second_condition
func.func @countdown_with_a_second_condition(%flag: tensor<1x1xi1>) {
  %start = "tosa.const"() <{values = dense<1000000> : tensor<1xi32>}> : () -> tensor<1xi32>
  %r:2 = tosa.while_loop (%i = %start, %wanted = %flag) : (tensor<1xi32>, tensor<1x1xi1>) -> (tensor<1xi32>, tensor<1x1xi1>) {
    %square = tosa.const_shape {values = dense<[1, 1]> : tensor<2xindex>} : () -> !tosa.shape<2>
    %reshaped = tosa.reshape %i, %square : (tensor<1xi32>, !tosa.shape<2>) -> tensor<1x1xi32>
    %zero = "tosa.const"() <{values = dense<0> : tensor<1x1xi32>}> : () -> tensor<1x1xi32>
    %positive = tosa.greater %reshaped, %zero : (tensor<1x1xi32>, tensor<1x1xi32>) -> tensor<1x1xi1>
    %more = tosa.logical_and %wanted, %positive : (tensor<1x1xi1>, tensor<1x1xi1>) -> tensor<1x1xi1>
    tosa.yield %more : tensor<1x1xi1>
  } do {
  ^body(%i: tensor<1xi32>, %wanted: tensor<1x1xi1>):
    %one = "tosa.const"() <{values = dense<1> : tensor<1xi32>}> : () -> tensor<1xi32>
    // CHECK: tosa.sub {{.*}}range = [0, 999999]
    %next = tosa.sub %i, %one : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
    tosa.yield %next, %wanted : tensor<1xi32>, tensor<1x1xi1>
  }
  return
}

// CHECK-LABEL: @clamped_carrier
func.func @clamped_carrier(%flag: tensor<1xi1>) {
  %zero = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %r:2 = tosa.while_loop (%x = %zero, %more = %flag) : (tensor<1xi32>, tensor<1xi1>) -> (tensor<1xi32>, tensor<1xi1>) {
    tosa.yield %more : tensor<1xi1>
  } do {
  ^body(%x: tensor<1xi32>, %more: tensor<1xi1>):
    %step = "tosa.const"() <{values = dense<3> : tensor<1xi32>}> : () -> tensor<1xi32>
    %top = "tosa.const"() <{values = dense<1000> : tensor<1xi32>}> : () -> tensor<1xi32>
    // CHECK: tosa.add {{.*}}range = [3, 1003]
    %grown = tosa.add %x, %step : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
    %next = tosa.minimum %grown, %top : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
    tosa.yield %next, %more : tensor<1xi32>, tensor<1xi1>
  }
  return
}

// CHECK-LABEL: @sum_over_known_trips
func.func @sum_over_known_trips(%byte: tensor<1xi8>) {
  %zero = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %term = tosa.cast %byte : (tensor<1xi8>) -> tensor<1xi32>
  // CHECK: ranges = {{\[}}[100, 100], [-12800, 12700], [-128, 127]]
  %r:3 = tosa.while_loop (%i = %zero, %sum = %zero, %x = %term) : (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) {
    %trips = "tosa.const"() <{values = dense<100> : tensor<1xi32>}> : () -> tensor<1xi32>
    %more = tosa.greater %trips, %i : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi1>
    tosa.yield %more : tensor<1xi1>
  } do {
  ^body(%i: tensor<1xi32>, %sum: tensor<1xi32>, %x: tensor<1xi32>):
    %one = "tosa.const"() <{values = dense<1> : tensor<1xi32>}> : () -> tensor<1xi32>
    %next = tosa.add %i, %one : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
    %grown = tosa.add %sum, %x : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
    tosa.yield %next, %grown, %x : tensor<1xi32>, tensor<1xi32>, tensor<1xi32>
  }
  return
}

// CHECK-LABEL: @weights_as_operands
func.func @weights_as_operands(%input: tensor<1x1x2xi8>, %flag: tensor<1xi1>) {
  %weights = "tosa.const"() <{values = dense<[[[1, 0], [0, 2]]]> : tensor<1x2x2xi8>}> : () -> tensor<1x2x2xi8>
  %r:3 = tosa.while_loop (%x = %input, %w = %weights, %more = %flag) : (tensor<1x1x2xi8>, tensor<1x2x2xi8>, tensor<1xi1>) -> (tensor<1x1x2xi8>, tensor<1x2x2xi8>, tensor<1xi1>) {
    tosa.yield %more : tensor<1xi1>
  } do {
  ^body(%x: tensor<1x1x2xi8>, %w: tensor<1x2x2xi8>, %more: tensor<1xi1>):
    %zero = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
    // CHECK: tosa.matmul {{.*}}range_by_channel = {{\[}}[-128, 127], [-256, 254]]
    %sum = tosa.matmul %x, %w, %zero, %zero : (tensor<1x1x2xi8>, tensor<1x2x2xi8>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x1x2xi32>
    %next = tosa.cast %sum : (tensor<1x1x2xi32>) -> tensor<1x1x2xi8>
    tosa.yield %next, %w, %more : tensor<1x1x2xi8>, tensor<1x2x2xi8>, tensor<1xi1>
  }
  return
}

// CHECK-LABEL: @guarded_branches
func.func @guarded_branches(%x: tensor<1xi32>) {
  %zero = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %positive = tosa.greater %x, %zero : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi1>
  %r = "tosa.cond_if"(%positive, %x) ({
  ^then(%a: tensor<1xi32>):
    // CHECK: tosa.abs {{.*}}range = [1, 2147483647]
    %magnitude = tosa.abs %a : (tensor<1xi32>) -> tensor<1xi32>
    tosa.yield %magnitude : tensor<1xi32>
  }, {
  ^else(%b: tensor<1xi32>):
    %five = "tosa.const"() <{values = dense<5> : tensor<1xi32>}> : () -> tensor<1xi32>
    // CHECK: tosa.add {{.*}}range = [-2147483643, 5]
    %sum = tosa.add %b, %five : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
    tosa.yield %sum : tensor<1xi32>
  }) : (tensor<1xi1>, tensor<1xi32>) -> tensor<1xi32>
  return
}
