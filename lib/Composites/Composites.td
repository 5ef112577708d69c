#ifndef TOSA_RESCALE_COMPOSITES
#define TOSA_RESCALE_COMPOSITES

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def CompositeDialect : Dialect {
  let name = "tosa_rescale";
  let cppNamespace = "::mlir::tosa_rescale::qdq";
  let summary = "Groups of float TOSA ops that are lowered as one";
  let description = [{
    The errors of a softmax's or a normalization's parts are small only relative
    to each other, so each needs one bound, one demand and one lowering. These
    ops exist only between the stages of `--insert-rescales`.
  }];
}

// A row is the elements that differ only along `axes`.
class RowOp<string mnemonic, dag attributes = (ins)>
    : Op<CompositeDialect, mnemonic, [Pure]> {
  let arguments = !con((ins StaticShapeTensorOf<[AnyFloat]>:$input,
                            DenseI64ArrayAttr:$axes), attributes);
  let results = (outs StaticShapeTensorOf<[AnyFloat]>:$output);
  let assemblyFormat = [{
    $input `over` $axes attr-dict `:` type($input) `->` type($output)
  }];
  let hasVerifier = 1;
}

def SoftmaxOp : RowOp<"softmax"> {
  let summary = "exp(x) / sum(exp(x))";
}

def LogSumExpOp : RowOp<"log_sum_exp"> {
  let summary = "log(sum(exp(x - max(x)))), with size 1 along the axes";
}

def NormalizeOp : RowOp<"normalize", (ins BoolAttr:$centred, F64Attr:$gain,
    F64Attr:$epsilon, F64Attr:$guard, BoolAttr:$guard_clamps)> {
  let summary = "gain * d / sqrt(sum(d^2) + epsilon)";
  let description = [{
    d is x, or x less its mean if `centred`. `guard` is a tiny number that is
    added to the root, or with `guard_clamps` one that the root is kept above.
  }];
}

#endif // TOSA_RESCALE_COMPOSITES
