!a = !quant.uniform<i8:f32, 0.05:-3>
!b = !quant.uniform<i8:f32, 0.02>
!c = !quant.uniform<i8:f32, 0.07:5>
func.func @main(%a: tensor<4x!a>, %b: tensor<4x!b>) -> tensor<4x!c> {
  %x = quant.dcast %a : tensor<4x!a> to tensor<4xf32>
  %y = quant.dcast %b : tensor<4x!b> to tensor<4xf32>
  %s = tosa.add %x, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %q = quant.qcast %s : tensor<4xf32> to tensor<4x!c>
  return %q : tensor<4x!c>
}
