"""One module for each family of operators. Each holds the operators and reads its ONNX nodes into them."""
