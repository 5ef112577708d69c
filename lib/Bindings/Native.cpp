// The Python binding: one MLIR module, to parse, transform and print.

#include "TosaRescale/Analysis/Proof.h"
#include "TosaRescale/Driver.h"
#include "TosaRescale/Passes.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SourceMgr.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

namespace nb = nanobind;
using namespace nb::literals;

namespace mlir::tosa_rescale {
namespace {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Module {
public:
  Module(nb::bytes source, std::string name)
      : source(std::move(source)), name(std::move(name)) {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.printOpOnDiagnostic(false);
    context.getDiagEngine().registerHandler(
        [this](Diagnostic &diagnostic) { record(diagnostic); });

    auto buffer = screenSource(llvm::MemoryBuffer::getMemBuffer(
        StringRef(this->source.c_str(), this->source.size()), this->name));
    if (!buffer)
      throw Error(toString(buffer.takeError()));
    // Shared ownership lets bytecode's weights be read in place.
    auto sources = std::make_shared<llvm::SourceMgr>();
    sources->AddNewSourceBuffer(std::move(*buffer), SMLoc());
    module = parseSourceFile<ModuleOp>(sources, &context);
    require(success(bool(module)));
  }

  void run(const std::string &pipeline) { run(pipeline, *module); }

  std::string ports(bool channelsLast) {
    OwningOpRef<ModuleOp> copy = module->clone();
    run(channelsLast ? "quantize-ports{io-layout=nhwc}" : "quantize-ports",
        *copy);
    FailureOr<llvm::json::Value> ports = describePorts(*copy);
    require(ports);
    return llvm::formatv("{0}", *ports);
  }

  std::string proof() { return llvm::formatv("{0}", describeProof(*module)); }

  std::string text(bool generic, bool locations) {
    std::string text;
    llvm::raw_string_ostream stream(text);
    module->print(stream, OpPrintingFlags()
                              .printGenericOpForm(generic)
                              .enableDebugInfo(locations)
                              .assumeVerified());
    return text;
  }

  nb::bytes bytecode() {
    std::string bytes;
    llvm::raw_string_ostream stream(bytes);
    require(writeBytecodeToFile(*module, stream));
    return nb::bytes(bytes.data(), bytes.size());
  }

private:
  void run(StringRef pipeline, ModuleOp target) {
    pipeline = pipeline.trim();
    if (pipeline.consume_front("builtin.module("))
      pipeline.consume_back(")");
    auto manager =
        PassManager::on<ModuleOp>(&context, PassManager::Nesting::Implicit);
    require(parsePassPipeline(pipeline, manager, diagnosticStream));
    nb::gil_scoped_release unlocked;
    require(manager.run(target));
  }

  /// Writes `file:line:col: error: cause`, with the op's name if it has one.
  void record(Diagnostic &diagnostic) {
    LocationAttr location = diagnostic.getLocation();
    if (auto place = location.findInstanceOf<FileLineColLoc>())
      diagnosticStream << place.getFilename().getValue() << ":"
                       << place.getLine() << ":" << place.getColumn();
    else
      diagnosticStream << name;
    bool isError = diagnostic.getSeverity() == DiagnosticSeverity::Error;
    diagnosticStream << (isError ? ": error: " : ": note: ");
    if (auto named = location.findInstanceOf<NameLoc>())
      diagnosticStream << named.getName().getValue() << ": ";
    diagnosticStream << diagnostic << "\n";
    for (Diagnostic &note : diagnostic.getNotes())
      record(note);
  }

  void require(LogicalResult result) {
    std::string message = std::exchange(diagnostics, "");
    if (succeeded(result))
      return;
    // One source op becomes many, which may all say the same.
    auto lines = llvm::split(StringRef(message).rtrim(), '\n');
    SetVector<StringRef> distinct(lines.begin(), lines.end());
    throw Error(llvm::json::fixUTF8(llvm::join(distinct, "\n")));
  }

  nb::bytes source;
  std::string name;
  std::string diagnostics;
  llvm::raw_string_ostream diagnosticStream{diagnostics};
  MLIRContext context{MLIRContext::Threading::DISABLED};
  OwningOpRef<ModuleOp> module;
};

} // namespace

NB_MODULE(_native, m) {
  registerPasses();
  registerUpstreamPasses();
  nb::exception<Error>(m, "Error");
  nb::class_<Module>(m, "Module")
      .def(nb::init<nb::bytes, std::string>(), "source"_a, "name"_a)
      .def("run", nb::overload_cast<const std::string &>(&Module::run),
           "pipeline"_a)
      .def("ports", &Module::ports, "channels_last"_a = false)
      .def("proof", &Module::proof)
      .def("text", &Module::text, "generic"_a = false, "locations"_a = false)
      .def("bytecode", &Module::bytecode);
}

} // namespace mlir::tosa_rescale
