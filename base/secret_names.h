#pragma once

#include <string_view>

namespace vramcast {

// Whether a flag, variable or key of this name takes a secret: --api-key, HF_TOKEN and wandb.key
// do, while --tokenizer, --max-tokens, --eos-token and --password-file do not.
bool names_a_secret(std::string_view name);

}  // namespace vramcast
