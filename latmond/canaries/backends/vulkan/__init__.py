"""The Vulkan backend, through wgpu."""
