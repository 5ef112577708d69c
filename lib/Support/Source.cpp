// Guards in front of MLIR's parser, which recurses without a limit.

#include "TosaRescale/Driver.h"
#include "mlir/Bytecode/BytecodeReader.h"

namespace mlir::tosa_rescale {

constexpr int kMaxBracketDepth = 200;

static llvm::Error refuse(StringRef file, int line, const Twine &cause) {
  return llvm::make_error<SourceError>(file, line, cause);
}

static llvm::Error checkText(StringRef file, StringRef text) {
  int depth = 0, line = 1;
  bool empty = true;
  for (size_t i = 0; i < text.size(); ++i) {
    char c = text[i];
    if (c == '/' && text.substr(i).starts_with("//")) {
      i = std::min(text.find('\n', i), text.size()) - 1;
      continue;
    }
    empty &= llvm::isSpace(c);
    if (c == '\0')
      return refuse(file, line,
                    "this is neither UTF-8 MLIR text nor MLIR bytecode");
    if (c == '"') {
      for (++i; i < text.size() && text[i] != '"' && text[i] != '\n'; ++i)
        i += text[i] == '\\';
    } else if (c == '\n') {
      ++line;
    } else if (c == '(' || c == '[' || c == '{' || c == '<') {
      if (++depth > kMaxBracketDepth)
        return refuse(file, line,
                      "brackets nest deeper than the limit of " +
                          Twine(kMaxBracketDepth));
    } else if ((c == ')' || c == ']' || c == '}' || c == '>') && depth > 0 &&
               text[i - 1] != '-') {
      --depth;
    }
  }
  return empty ? refuse(file, 1, "the file is empty") : llvm::Error::success();
}

llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
screenSource(std::unique_ptr<llvm::MemoryBuffer> source) {
  if (isBytecode(*source))
    return source;
  StringRef file = source->getBufferIdentifier();
  StringRef text = source->getBuffer();
  bool marked = text.consume_front("\xEF\xBB\xBF");
  if (llvm::Error error = checkText(file, text))
    return error;
  if (marked)
    return llvm::MemoryBuffer::getMemBufferCopy(text, file);
  return source;
}

} // namespace mlir::tosa_rescale
