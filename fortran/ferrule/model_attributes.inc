! The forms of ferrule_model's `attribute` that read_attribute serves.
#define SPECIFIC attribute_int32
#define DECLARATION integer(int32)
#include "../ferrule/model_attribute.inc"
#define SPECIFIC attribute_int64
#define DECLARATION integer(int64)
#include "../ferrule/model_attribute.inc"
#define SPECIFIC attribute_real32
#define DECLARATION real(real32)
#include "../ferrule/model_attribute.inc"
#define SPECIFIC attribute_real64
#define DECLARATION real(real64)
#include "../ferrule/model_attribute.inc"
#define SPECIFIC attribute_logical
#define DECLARATION logical
#include "../ferrule/model_attribute.inc"
#define SPECIFIC attribute_text
#define DECLARATION character(:), allocatable
#include "../ferrule/model_attribute.inc"
#define SPECIFIC attribute_int32_list
#define DECLARATION integer(int32), allocatable, dimension(:)
#include "../ferrule/model_attribute.inc"
#define SPECIFIC attribute_int64_list
#define DECLARATION integer(int64), allocatable, dimension(:)
#include "../ferrule/model_attribute.inc"
#define SPECIFIC attribute_real32_list
#define DECLARATION real(real32), allocatable, dimension(:)
#include "../ferrule/model_attribute.inc"
#define SPECIFIC attribute_real64_list
#define DECLARATION real(real64), allocatable, dimension(:)
#include "../ferrule/model_attribute.inc"
#define SPECIFIC attribute_text_list
#define DECLARATION character(:), allocatable, dimension(:)
#include "../ferrule/model_attribute.inc"
