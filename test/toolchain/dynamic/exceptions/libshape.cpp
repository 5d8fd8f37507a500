#include "shape.h"

Shape::~Shape() = default;
