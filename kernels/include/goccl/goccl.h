// Everything that a kernel needs.
#pragma once
