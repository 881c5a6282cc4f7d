"""A trained agent: acting, evaluation, video and ONNX."""
