// Writes simple LaTeX as one would type it in a line, in symbols, which suit every language.
#pragma once

#include <string>

namespace tp {

// A command that has no symbol here, such as \pi or \sin, is read by its name.
std::string read_formula(std::string latex);

}  // namespace tp
