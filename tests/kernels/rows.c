/* The steps that kernels are tested on, one to a row:
 *
 *     primitive/name INPUT... -> OUTPUT [OPTION...] [| EXPRESSION]
 *
 * A view is a type and a shape, such as f32[2,5,7], row-major unless it is marked:
 *     [*5] an axis with a stride of 0         [-5] a reversed axis         @201 the axes in memory, outermost first
 *     +3   an offset                          /9   the innermost axis is a slice of one that is 9 long
 *     %2   the innermost axis has stride 2    !    a constant              <0,9> the range of its values
 *     :special :whole :nan :masked :bad :shared    see test_values
 * The inputs of an expression are broadcast to the output's shape. Options of three numbers (D, H, W) may give just
 * the last ones. An expression is in postfix: #2 loads input 2, $ is the primitive's result, a type is a cast, a number
 * has the type of the value before it, and `dup` repeats that value. */
#include "base/math.h"
#include "kernels/cases.h"
#include "support/testing.h"

#include <stdio.h>

/* clang-format off */
/* NOLINTBEGIN(bugprone-suspicious-missing-comma): long rows take two lines */
static const char *const written[] = {
    "map/scalar f32[] f32[]! -> f32[] | #0 #1 ADD",
    "map/fill -> f32[3,37]/40+1 | 2.5",
    "map/fill_i64 -> i64[19] | -5000000000",
    "map/fill_bool -> bool[19]+1 | 1",
    "map/copy f32[4099] -> f32[4099] | #0",
    "map/large f32[3,70001] f32[70001]! -> f32[3,70001] | #0 #1 MUL 0 MAX",
    "map/long_line f32[20011]%2 f32[1] -> f32[20011] | #0 #1 EXP MUL 0.5 ADD",
    "map/one_value f32[1] -> f32[3001] | #0 TANH",
    "map/from_channels_last f32[2,19,23,3] -> f32[2,19,23,3]@0312 | #0",
    "map/aligned f32[6,9,16] f32[6,9,16] f32[16]! -> f32[6,9,16] | #0 #1 ADD #2 PRELU",
    "map/transpose f32[33,65]@10 -> f32[33,65] | #0",
    "map/transposed_store f32[130,67] -> f32[130,67]@10+2 | #0",
    "map/to_channels_last f32[2,19,23,3]@0312 -> f32[2,19,23,3] | #0",
    "map/to_planes f32[2,19,23,24] -> f32[2,19,23,24]@0312 | #0 0.5 MUL",
    "map/pixel_shuffle f32[5,7,3,4,4] f32[5,7,3,1,1] -> f32[5,7,3,4,4]@03142 | #0 #1 ADD",
    "map/channel_slice f32[11,13,5]/12+3 -> f32[11,13,5]/9+2 | #0 NEG",
    "map/reversed f32[-7,-45] f32[7,45]%3+1 -> f32[7,-45] | #0 #1 SUB",
    "map/strided_store f32[9,21] -> f32[9,21]%2+1 | #0",
    "map/outer f32[37,1] f32[41]! -> f32[37,41] | #0 #1 MUL",
    "map/short_rows f32[301,2] f32[301,1] -> f32[301,2] | #0 #1 MAX",
    "map/rank_6 f32[2,3,2,5,3,4]@503142 f32[3,1,5,1,4] -> f32[2,3,2,5,3,4] | #0 #1 ADD",
    "map/rank_10 i32[2,2,3,2,2,2,2,3,2,2]@9753186420 -> i32[2,2,3,2,2,2,2,3,2,2] | #0",
    "map/same_block f32[17,8]/16:shared -> f32[17,8]/16+8 | #0 2 MUL",
    "map/gelu f32[7,129]<-6,6> -> f32[7,129] | #0 dup 0.70710678 MUL ERF 1 ADD MUL 0.5 MUL",
    "map/gelu_special f32[7,129]:special -> f32[7,129] | #0 dup 1.4142135 DIV ERF 0.5 MUL 0.5 ADD MUL",
    "map/tanh_gelu f32[1031]<-12,12> -> f32[1031] | #0 dup dup 3 POW 0.044715 MUL ADD 0.79788456 MUL TANH 1 ADD MUL 0.5 MUL",
    "map/almost_gelu f32[1031]<-6,6> -> f32[1031] | #0 dup 0.7 MUL ERF 1 ADD MUL 0.5 MUL",
    "map/reversed_operands f32[1,1501]<1,2> f32[1501]<1,2> -> f32[1,1501] | #1 #1 #0 3 MUL DIV SUB 2 POW #0 3 POW ADD",
    "map/whole_quotients f32[47,1]<-999,999>:whole f32[53]<1,999>:whole -> i32[47,53] | #0 #1 MUL #1 DIV i32",
    "map/long_run f32[301] -> f32[301] | #0 2 MUL 1 ADD 3 MUL 1 SUB 4 DIV 2 ADD 1 MAX 3 MIN 5 MUL 1 ADD 2 DIV 7 SUB",
    "map/row_numbers f32[5,259]/300 f32[5,1] f32[5,1] f32[259] -> f32[5,259]/270 | #0 #1 MUL #2 EXP ADD #3 2 MUL ADD",
    "map/wide_rows f32[3,4099] f32[3,1] f32[4099]%2 -> f32[3,4099] | #0 #1 SUB #2 PRELU",
    "map/same_rows f32[37] -> f32[90,37] | #0 2 MUL TANH 1 ADD",
    "map/byte_sums u8[1031] u8[1031] -> u8[1031] | #0 #1 ADD u8 #1 SUB 2 DIV u8",
    "map/swish f32[1000]<-9,9> -> f32[1000] | #0 dup SIGMOID MUL",
    "map/where f32[5,33] f32[33] f32[5,1]! -> f32[5,33] | #0 0 LESS #1 #2 SELECT",
    "map/where_bytes bool[5,33] i8[33] i8[5,1] -> i8[5,33]+3 | #0 #1 #2 SELECT",
    "map/logic bool[77] bool[77]+1 -> bool[77]+2 | #0 #1 XOR #0 OR #1 AND",
    "map/from_pixels u8[21,17,3]<0,255> -> f32[21,17,3]@201 | #0 f32 255 DIV",
    "map/to_pixels f32[21,17,3]@201<-0.2,1.2> -> u8[21,17,3]/4 | #0 255 MUL 0 MAX 255 MIN ROUND u8",
    "map/quantize f32[9011]<-9,9>:nan -> u8[9011]+1 | #0 0.05 DIV ROUND 131 ADD 0 MAX 255 MIN u8",
    "map/quantize_planes f32[1409,3]@10<-9,9> -> i8[1409,3] | #0 0.05 DIV ROUND -14 ADD -128 MAX 127 MIN i8",
    "map/quantize_dynamic f32[7,83]<-9,9> f32[1]<0.04,0.06> u8[1]<0,255> -> u8[7,83]/90+2"
        " | #0 #1 DIV ROUND #2 f32 ADD 0 MAX 255 MIN u8",
    "map/dequantize i8[19,301]/303<-128,127> f32[301]! -> f32[19,301] | #0 f32 -7 SUB #1 MUL",
    "map/add_codes u8[5,77]<0,255> i8[5,77]/80<-128,127> -> u8[5,77] | #0 f32 99 SUB 0.375 MUL #1 f32 3 SUB 0.25 MUL ADD"
        " 0 MAX 0.5 DIV ROUND 17 ADD 0 MAX 255 MIN u8",
    "map/table u8[7,331]/340+1<0,255> -> i8[7,331] | #0 f32 131 SUB dup ABS MUL 0.0078125 MUL ROUND -128 MAX 127 MIN i8",
    "map/table_signed i8[1031]<-128,127> -> u8[1031] | #0 f32 ABS 77 SUB ABS 0 MAX 255 MIN u8",
    "map/less f32[3,1301]:nan f32[1301] -> bool[3,1301]+1 | #0 #1 LESS",
    "map/equal f32[1301]<-2,2>:whole f32[1301]<-2,2>:whole -> bool[1301] | #0 #1 EQUAL",
    "map/less_i64 i64[1301]<-2,2> -> bool[1301] | #0 1 LESS",
    "map/equal_i64 i64[7,131]<-2,2> i64[7,1]<-2,2> -> bool[7,131] | #0 #1 EQUAL",
    "map/bytes_paired u8[3,37,2]@021+1 -> u8[3,37,2] | #0",
    "map/bytes_transposed u8[13,35]@10+1 -> u8[13,35]/37+3 | #0",
    "map/bytes_in_blocks u8[37,83]@10+1 -> u8[37,83]/85+3 | #0",
    "map/doubled f32[3,37,*2] -> f32[3,37,2] | #0",
    "map/every_other f32[5,19]%2 -> f32[5,19]/21 | #0",
    "map/bytes_to_planes u8[37,3] -> u8[37,3]@10 | #0",
    "map/paired f32[37,2]@10 -> f32[37,2] | #0",
    "map/longs_repeated i64[5,*19] -> i64[5,19]/21+1 | #0",
    "map/shorts_strided i16[13,35]+1 -> i16[13,35]%2+1 | #0",
    "map/longs_transposed i64[13,35]@10<-9e15,9e15> -> i64[13,35] | #0",
    "map/doubles_transposed f64[13,35]@10 -> f64[13,35] | #0",
    "map/wraps i8[99] i8[99] -> i8[99] | #0 #1 MUL i8 3 DIV i8",
    "map/half_rounds f16[99] f16[99] -> f16[99] | #0 #1 ADD f16",
    "map/bfloat bf16[99] bf16[99] -> bf16[99] | #0 #1 MUL bf16",
    "map/twelve_inputs f32[35] f32[35] f32[35]! f32[35] f32[1] f32[35] f32[35] f32[35]! f32[35] f32[35] f32[35] f32[35]"
        " -> f32[3,35] | #0 #1 ADD #2 MUL #3 ADD #4 SUB #5 MAX #6 ADD #7 MUL #8 ADD #9 MIN #10 SUB #11 ADD",

    "reduce/all f32[10007] -> f32[] sum",
    "reduce/long_rows f32[3,40001] -> f32[3] mean",
    "reduce/one f32[9,1] -> f32[9] mean",
    "reduce/global_pool f32[2,67,7,7]@0231 -> f32[2,67] mean",
    "reduce/global_pool_slice f32[2,32,61]@021/48+8 -> f32[2,32]/40+4 mean",
    "reduce/scattered_axes f32[3,5,4,-6,7]@20314+1 -> f32[3,5]@10 sum",
    "reduce/three_kept f32[3,4,5,17]%2 -> f32[3,4,5]%2 max",
    "reduce/broadcast f32[6,*9,5] -> f32[6] sum",
    "reduce/empty_sum f32[5,0] -> f32[5] sum",
    "reduce/empty_product i32[5,3,0] -> i32[5] product",
    "reduce/empty_max f32[5,0] -> f32[5] max",
    "reduce/empty_min i32[5,0] -> i32[5] min",
    "reduce/empty_max_i64 i64[5,0] -> i64[5] max",
    "reduce/nan_max f32[40,37]:nan -> f32[40] max",
    "reduce/nan_min_columns f32[40,37]@10:nan -> f32[40] min",
    "reduce/max_middle f32[5,21,37]@021:nan -> f32[5,21]/23 max",
    "reduce/min_middle_wide f32[3,77,2]@021 -> f32[3,77] min",
    "reduce/max_of_one_row f32[3,19,1]@021 -> f32[3,19] max",
    "reduce/negative_max f32[4,300]<-9,-1> -> f32[4] max",
    "reduce/argmax_ties f32[5,1500]<-9,9>:whole -> i32[5] argmax",
    "reduce/argmin_reversed f32[35,-90]@10<-3,3>:whole -> i32[35] argmin",
    "reduce/argmax_long f32[3,7001]<-900,900>:whole -> i32[3] argmax",
    "reduce/argmax_all f32[70001]<-9e3,9e3>:whole -> i32[] argmax",
    "reduce/argmin_late_nan f32[2,301]@10:nan -> i32[2] argmin",
    "reduce/argmin_tall f32[37,70]@10 -> i32[37] argmin",
    "reduce/argmin_short f32[1301,5] -> i32[1301]%2 argmin",
    "reduce/argmax_strided f64[3,2100]%3 -> i32[3] argmax",
    "reduce/argmin_columns_i64 i64[9,77]@10<-5,5> -> i32[9] argmin",
    "reduce/short_rows f32[1301,5] -> f32[1301] mean",
    "reduce/tall f32[3,70001]@10 -> f32[3] sum",
    "reduce/wide_columns i32[1100,131]@10 -> i32[1100] max",
    "reduce/many_lines f64[3,140,67]@102 -> f64[3] mean",
    "reduce/long_i64 i64[2,9001] -> i64[2] sum",
    "reduce/argmax_masked f32[60,2]:masked -> i32[60] argmax",

    "normalize/one f32[5,1] -> f32[5,1] softmax",
    "normalize/short_masked f32[71,3]:masked -> f32[71,3]/4 softmax",
    "normalize/short f32[23,19]:masked -> f32[23,19] softmax",
    "normalize/short_nan f32[30,21]:nan -> f32[30,21] log_softmax",
    "normalize/short_rms f32[11,255]/256 -> f32[11,255] rms",
    "normalize/planes f32[2,83,5]@021:masked -> f32[2,83,5]@021/90+1 softmax",
    "normalize/to_planes f32[131,2] -> f32[131,2]@10 softmax | $",
    "normalize/short_residual f32[14,83] f32[83]! f32[14,83] -> f32[14,83] standardize | $ #1 MUL #2 ADD",
    "normalize/vector f32[1001]<-9,9> -> f32[1001] softmax",
    "normalize/large_scores f32[3,77]<900,1000> -> f32[3,77] softmax",
    "normalize/low_scores f32[3,77]<-1000,-900> -> f32[3,77] log_softmax",
    "normalize/long_masked f32[2,9001]:masked -> f32[2,9001] softmax",
    "normalize/long_log f32[1,8200]<-9,9> -> f32[1,8200] log_softmax",
    "normalize/long_columns f32[1,12,1501]@021<3,9> f32[12,1]! -> f32[1,12,1501]@021 standardize | $ #1 MUL",
    "normalize/long_rms f32[3,700] -> f32[3,700] rms",
    "normalize/masked f32[9,70]:masked -> f32[9,70] softmax",
    "normalize/far_from_zero f32[4,515]<500,510> -> f32[4,515] standardize",
    "normalize/large_values f32[2,4096]<-512,512> -> f32[2,4096] standardize",
    "normalize/layer f32[2,7,96] f32[96]! f32[96]! -> f32[2,7,96] standardize | $ #1 MUL #2 ADD",
    "normalize/instance f32[2,5,99]@021 f32[5,1]! f32[5,1]! -> f32[2,5,99]@021 standardize | $ #1 MUL #2 ADD 0 MAX",
    "normalize/group f32[2,3,44] f32[3,4,1]! -> f32[2,3,4,11]@0312 standardize | $ #1 MUL dup SIGMOID MUL",
    "normalize/split_in_three f32[3,60]+1 f32[3,3,4,5] -> f32[3,3,4,5]@3021 rms | $ #1 ADD",
    "normalize/to_bytes f32[6,10]<-3,3> -> u8[6,10] softmax | $ 255 MUL ROUND u8",

    "scan/one f32[7,1] -> f32[7,1] sum",
    "scan/long f32[5003] -> f32[5003] sum",
    "scan/tall i32[3,-2001]@10 -> i32[3,2001]@10+1 sum",
    "scan/columns f32[2,83,21]@021 -> f32[2,83,21]@021/90+1 sum",
    "scan/narrow_columns f32[2,21,-70]@021 -> f32[2,21,70]@021 sum",
    "scan/columns_i64 i64[13,9]@10<1,3> -> i64[13,9]@10 product",
    "scan/reversed f32[3,4,-70]@201 -> f32[3,4,-70]/73+2 sum",

    "sort/one f32[4,1] -> i32[4,1]",
    "sort/whole f32[3,257] -> i32[3,257]",
    "sort/top_5 f32[2,1000] -> i32[2,5] descending",
    "sort/long f32[5000] -> i32[300] descending",
    "sort/vocabulary f32[20011]<-99,99>:whole:nan -> i32[-19] descending",
    "sort/few_in_a_part i64[2,1100]@10<-9,9> -> i32[2,64]@10",
    "sort/ties f32[2,3,70]@201<-3,3>:whole -> i32[2,3,41]@201+1 descending",
    "sort/long_ties i32[2,3001]<-9,9> -> i32[2,70]",
    "sort/short_ties f32[40,11]<-3,3>:whole:nan -> i32[40,4] descending",
    "sort/skewed f32[2,4001]:masked -> i32[2,2500] descending",
    "sort/few_ties f64[2,1301]%2<-3,3>:whole -> i32[2,7] descending",
    "sort/lanes f32[131,67]<-9,9>:whole:nan -> i32[131,5] descending",
    "sort/lanes_columns f32[2,37,131]@021:special -> i32[2,37,3]@021+1",
    "sort/lanes_whole i32[19,13]%2:special -> i32[19,13] descending",
    "sort/lanes_unsigned u32[67,9]:special -> i32[67,6]",
    "sort/screened f32[1,3001]:special -> i32[1,9]",
    "sort/screened_many f32[1,3001]:special -> i32[1,1100] descending",
    "sort/screened_strided f32[1,2003]%2:nan -> i32[1,61]",
    "sort/screened_f64 f64[2,1003]:special -> i32[2,9] descending",
    "sort/screened_f64_many f64[1,3001]:nan -> i32[1,333]",
    "sort/screened_i32 i32[1,1003]:special -> i32[1,77] descending",
    "sort/screened_u32 u32[1,1003]:special -> i32[1,9]",
    "sort/screened_u32_many u32[1,3001]<0,4000000000> -> i32[1,333] descending",
    "sort/signed i64[2,2003]<-70000,70000> -> i32[2,333] descending",
    "sort/nan f32[6,90]:nan -> i32[6,90]",
    "sort/nan_descending f32[6,90]:nan:masked -> i32[6,90] descending",

    "gather/scalar f32[] i64[] -> f32[] stride=1 limit=9",
    "gather/rows f32[*23,48] i64[23,*48] -> f32[23,48] stride=48 limit=100",
    "gather/constant_table f32[*23,37]! i32[23,*37] -> f32[23,37]/40+1 stride=37 limit=50",
    "gather/constant_indices f32[7,*12]%30 i32[*7,12]! -> f32[7,12] stride=1 limit=30",
    "gather/elements f32[*9,5,6]@021+2 i32[9,5,6] -> f32[9,5,6]@120 stride=30 limit=4",
    "gather/backwards f32[*9,5]+35 i32[9,*5] -> f32[9,5] stride=-5 limit=8",
    "gather/pairs f32[3,*41,2]/20 i32[3,41,*2] -> f32[3,41,2] stride=2 limit=10",
    "gather/bad_rows f32[*40,20] i32[40,*20]:bad -> f32[40,20] stride=20 limit=6",
    "gather/bad_longs f32[*90] i64[90]:bad -> f32[90] stride=1 limit=6",
    "gather/from_nothing f32[*3] i32[3]:bad -> f32[3] stride=1 limit=0",

    "scatter/rows f32[30,19] i64[30,*19] -> f32[*30,19] stride=19 limit=11",
    "scatter/elements f32[5,40] i32[5,40] -> f32[5,*40]%13+2 stride=1 limit=13",
    "scatter/two_axes f32[6,7,9]@201 i32[6,7,9]! -> f32[*6,*7,9] sum stride=9 limit=5",
    "scatter/add_rows f32[30,37] i64[30,*37] -> f32[*30,37] sum stride=37 limit=11",
    "scatter/many f32[3000] i32[3000] -> f32[*3000] stride=2 limit=700",
    "scatter/one_target f32[2,300] i32[2,*300] -> f32[2,*300]%9 stride=1 limit=9",
    "scatter/bad f32[40,3] i32[40,3]:bad -> f32[*40,3] stride=3 limit=9",
    "scatter/bad_longs i32[90] i64[90]:bad -> i32[*90] sum stride=1 limit=9",

    "window/max_2 f32[2,1,14,18,16] -> f32[2,1,7,9,16] max size=2,2 stride=2,2",
    "window/max_3 f32[1,1,23,21,67]<-9,-1> -> f32[1,1,12,11,67] max size=3,3 stride=2,2 pad=1,1",
    "window/mean_inside f32[1,1,9,10,13]/20+3 -> f32[1,1,9,10,13]/15+1 mean size=3,3 pad=1,1",
    "window/mean_with_pads f32[1,1,4,4,5] -> f32[1,1,3,3,5] mean size=3,3 stride=2,2 pad=1,1 begin=-1,-1 end=5,5",
    "window/dilated f32[1,1,15,17,8] -> f32[1,1,13,6,8] max size=3,2 stride=1,3 dilation=2,3 pad=1,1",
    "window/dilated_mean f32[1,1,15,17,3] -> f32[1,1,13,6,3] mean size=3,2 stride=1,3 dilation=2,3 pad=1,1",
    "window/cropped f32[1,1,12,12,4] -> f32[1,1,4,8,4] mean size=2,3 stride=2,1 pad=-3,-1",
    "window/line f32[3,1,1,50,1] -> f32[3,1,1,24,1] max size=4 stride=2",
    "window/volume f32[2,5,6,7,9] -> f32[2,3,6,3,9]@04123 mean size=3,3,2 stride=2,1,2 pad=1,1,0",
    "window/global f32[1,1,7,7,130] -> f32[1,1,1,1,130] mean size=7,7",
    "window/plane_max f32[5,1,47,59,1]/63+1:nan -> f32[5,1,47,59,1] max size=3,3 pad=1,1",
    "window/plane_halved f32[3,1,9,2301,1] -> f32[3,1,4,1150,1]+3 max size=2,2 stride=2,2",
    "window/plane_mean f32[2,1,13,41,1] -> f32[2,1,7,15,1]@01324 mean size=5,4 stride=2,3 dilation=1,2 pad=2,3",
    "window/plane_cropped f32[2,1,8,30,1] -> f32[2,1,8,27,1] mean size=2,3 pad=1,-2 begin=-1,0 end=9,31",
    "window/plane_beyond f32[1,1,3,25,1] -> f32[1,1,8,32,1] max size=2,2 pad=3,4",
    "window/f64 f64[1,1,6,7,5] -> f64[1,1,6,7,5] mean size=3,3 pad=1,1",

    "resample/rows f32[2,9,11,12] i32[18,2]! f32[18,2]! -> f32[2,18,11,12] axis=1",
    "resample/columns f32[2,9,11,3] i32[25,4]! f32[25,4]! -> f32[2,9,25,3] axis=2",
    "resample/last_axis f32[7,40] i32[13,7]! f32[13,7]! -> f32[7,13] axis=1",
    "resample/nearest f32[5,35]/40+2 i32[10,1]! f32[10,1]! -> f32[10,35]/37+1 axis=0",
    "resample/permuted f32[2,6,5,8]@0231 i32[9,2]+2 f32[9,2]+4 -> f32[2,6,9,8] axis=2",
    "resample/many_lines f32[3,23,32]/35+1 i32[77,2]! f32[77,2]! -> f32[3,23,77] axis=2",
    "resample/many_lines_of_16 f32[35,16] i32[21,1]! f32[21,1]! -> f32[35,21] axis=1",
    "resample/many_lines_of_8 f32[33,8] i32[7,4]! f32[7,4]! -> f32[33,7] axis=1",
    "resample/many_lines_far f32[37,201] i32[19,3]! f32[19,3]! -> f32[37,19]/20 axis=1",
    "resample/to_planes f32[5,9,11]@120 i32[45,2]! f32[45,2]! -> f32[5,9,45] axis=2",
    "resample/f64 f64[4,9,5] i32[6,3]! f64[6,3]! -> f64[4,6,5] axis=1",

    "conv/3x3 f32[1,1,13,17,64] f32[64,1,3,3,64]@04123! f32[64]! f32[64]! -> f32[1,1,13,17,64] pad=1,1"
        " | $ #2 ADD #3 PRELU",
    "conv/3x3_many_tiles f32[1,1,67,75,16] f32[16,1,3,3,16]! -> f32[1,1,67,75,16] pad=1,1",
    "conv/3x3_deep f32[1,1,7,7,260] f32[72,1,3,3,260]! f32[72]! -> f32[1,1,7,7,72] pad=1,1 | $ #2 ADD 0 MAX",
    "conv/3x3_batch f32[3,1,8,9,19] f32[21,1,3,3,19]! -> f32[3,1,6,7,21]",
    "conv/long_3 f32[2,1,1,701,9] f32[70,1,1,3,9]@04123! f32[70]! -> f32[2,1,1,701,70] pad=1 | $ #2 ADD TANH",
    "conv/long_4 f32[1,1,3,9,8]/11 f32[5,1,1,4,8]! -> f32[1,1,3,5,5]@04123 pad=-1",
    "conv/long_5_down f32[1,1,59,1,37] f32[21,1,5,1,37]! f32[1,1,55,1,21] -> f32[1,1,55,1,21] | $ #2 ADD",
    "conv/long_5x5 f32[1,1,23,53,11] f32[19,1,5,5,11]@04123! -> f32[1,1,23,53,19]/24 pad=2,2",
    "conv/long_2x6 f32[1,1,4,3,8] f32[8,1,2,6,8]! -> f32[1,1,7,8,8] pad=2,5",
    "conv/long_7_dilated f32[1,1,1,250,16] f32[16,1,1,7,16]! -> f32[1,1,1,250,16] pad=15 dilation=5",
    "conv/3x3_one_pixel f32[1,1,1,1,32] f32[32,1,3,3,32]! -> f32[1,1,1,1,32] pad=1,1",
    "conv/3x3_wide_pad f32[1,1,5,6,16] f32[16,1,3,3,16]! -> f32[1,1,13,12,16] pad=5,4",
    "conv/3x3_negative_pad f32[1,1,20,19,16] f32[24,1,3,3,16]! -> f32[1,1,13,19,24] pad=-3,1",
    "conv/3x3_first f32[1,1,19,21,3] f32[64,1,3,3,3]@04123! f32[64]! -> f32[1,1,19,21,64] pad=1,1 | $ #2 ADD",
    "conv/3x3_last f32[1,1,19,21,32] f32[3,1,3,3,32]! f32[3]! -> f32[1,1,19,21,3]@04123 pad=1,1 | $ #2 ADD",
    "conv/3x3_dense_block f32[1,1,10,14,48]/80:shared f32[16,1,3,3,48]! f32[16]! -> f32[1,1,10,14,16]/80+48 pad=1,1"
        " | $ #2 ADD 0.2 PRELU",
    "conv/3x3_odd_slices f32[1,1,9,11,17]/23+3 f32[18,1,3,3,17]+5! -> f32[1,1,9,11,18]/25+5 pad=1,1",
    "conv/3x3_transposed f32[1,1,9,11,16]@01324 f32[16,1,-3,-3,16]@40123! -> f32[1,1,9,11,16]@01324 pad=1,1",
    "conv/3x3_residuals f32[1,1,12,13,32] f32[32,1,3,3,32]! f32[32]! f32[12,13,32]/48 f32[12,13,32]"
        " -> f32[1,1,12,13,32] pad=1,1 | $ #2 ADD 0.2 MUL #3 ADD 0.2 MUL #4 ADD",
    "conv/3x3_shuffle f32[1,1,9,14,32] f32[48,1,3,3,32]! f32[3,4,4]! f32[9,14,3,1,1] -> f32[1,1,9,14,3,4,4]@0125364"
        " pad=1,1 | $ #2 ADD #3 ADD",
    "conv/3x3_shuffle_planes f32[1,1,7,9,16] f32[12,1,3,3,16]! f32[7,9,3,1,1]@20134 -> f32[1,1,7,9,3,2,2]@0142536"
        " pad=1,1 | $ #2 ADD",
    "conv/3x3_shuffle_pixels f32[1,1,9,14,16] f32[48,1,3,3,16]<-0.1,0.1>! f32[3,4,4]! u8[9,14,3,1,1]<0,255>"
        " -> u8[1,1,9,14,3,4,4]@0125364 pad=1,1 | $ #2 ADD #3 f32 255 DIV ADD 255 MUL 0 MAX 255 MIN ROUND u8",
    "conv/3x3_split_in_two f32[1,1,6,7,16] f32[32,1,3,3,16]! f32[2,16]! -> f32[1,1,6,7,2,16]@012435 pad=1,1 | $ #2 ADD",
    "conv/3x3_unusual f32[1,1,8,9,16] f32[20,1,3,3,16]! f32[8,9,1] bool[9,20] i32[20]! -> f32[1,1,8,9,20] pad=1,1"
        " | #3 $ TANH #2 MUL #4 f32 $ SUB SELECT",
    "conv/3x3_to_bool f32[1,1,8,9,16] f32[5,1,3,3,16]! -> bool[1,1,8,9,5] pad=1,1 | $ 0.5 LESS",
    "conv/3x3_tall f32[2,1,37,27,64]/72+8 f32[72,1,3,3,64]! f32[72]! f32[2,1,37,27,72] -> f32[2,1,37,27,72] pad=1,1"
        " | $ #2 ADD #3 ADD 0 MAX",
    "conv/3x3_tall_slice f32[2,1,35,19,64]/136:shared f32[72,1,3,3,64]! f32[72]! f32[72]! -> f32[2,1,35,19,72]/136+64"
        " pad=1,1 | $ #2 ADD #3 PRELU",
    "conv/3x3_tall_narrow f32[1,1,41,43,96]/128:shared f32[32,1,3,3,96]! f32[32]! -> f32[1,1,41,43,32]/128+96 pad=1,1"
        " | $ #2 ADD 0.2 PRELU",
    "conv/3x2_narrow f32[2,1,33,13,24] f32[20,1,3,2,24]! f32[2,1,33,11,20] -> f32[2,1,33,11,20] dilation=1,2 pad=1,0"
    " | $ #2 ADD",
    "conv/3x3_many_weights f32[1,1,26,27,71] f32[105,1,3,3,71]! -> f32[1,1,26,27,105] pad=1,1",
    "conv/3x3_hundreds_of_tiles f32[1,1,97,113,9] f32[70,1,3,3,9]@04123! -> f32[1,1,97,113,70] pad=1,1",
    "conv/3x3_many_images f32[410,1,9,1,8] f32[33,1,3,3,8]! -> f32[410,1,9,1,33] pad=1,1", /* tiles for a whole GPU */
    "conv/5x5 f32[2,1,13,18,19] f32[21,1,5,5,19]! f32[2,1,13,15,21] -> f32[2,1,13,15,21] pad=2,1 | $ #2 ADD 0 MAX",
    "conv/5x5_to_one f32[1,1,9,11,37] f32[1,1,5,5,37]! f32[1]! -> f32[1,1,9,11,1] pad=2,2 | $ #2 ADD SIGMOID",
    "conv/1x1_to_three f32[2,1,5,7,515] f32[3,1,1,1,515]! f32[2,1,5,7,3] -> f32[2,1,5,7,3] | $ #2 MUL",
    "conv/requantize f32[1,1,5,7,24]<-9,9>:whole f32[37,1,1,1,24]<-9,9>:whole! -> f32[1,1,5,7,37]"
        " | $ 0.5 DIV ROUND 7 ADD 0 MAX 255 MIN u8 f32 7 SUB 0.5 MUL",
    "conv/requantize_wraps f32[1,1,5,7,24]<-9,9>:whole f32[9,1,1,1,24]<-9,9>:whole! -> f32[1,1,5,7,9]"
        " | $ ROUND 0 MAX 255 MIN i8 f32",
    "conv/gate f32[1,1,8,9,16] f32[21,1,3,3,16]! f32[21]! -> f32[1,1,8,9,21] pad=1,1"
        " | $ #2 ADD dup 3 ADD 0 MAX 6 MIN MUL 6 DIV dup MUL",
    "conv/depthwise_gate f32[1,1,8,9,19] f32[19,1,3,3,1]! -> f32[1,1,8,9,19] pad=1,1 | $ dup 0.5 ADD 0 MAX MUL",
    "conv/swish f32[1,1,5,9,16]<-9,9> f32[70,1,1,1,16]! -> f32[1,1,5,9,70] | $ dup SIGMOID MUL",
    "conv/gelu f32[1,1,5,9,16]<-3,3> f32[70,1,1,1,16]! -> f32[1,1,5,9,70] | $ dup 1.4142135 DIV ERF 1 ADD MUL 0.5 MUL 2 ADD",
    "conv/tanh_gelu f32[1,1,5,9,16]<-3,3> f32[70,1,1,1,16]! -> f32[1,1,5,9,70]"
        " | $ dup dup dup MUL 0.071354816 MUL 1.5957691 ADD MUL SIGMOID MUL",
    "conv/gelu_and_argument f32[1,1,5,9,16] f32[21,1,1,1,16]! -> f32[1,1,5,9,21]"
        " | $ dup dup 1.4142135 DIV ERF 1 ADD MUL 0.5 MUL MAX",
    "conv/scaled_swish f32[1,1,8,9,19]<-99,99> f32[19,1,3,3,1]! -> f32[1,1,8,9,19] pad=1,1"
        " | $ dup 1.702 MUL 0.5 SUB SIGMOID MUL 2 MUL",
    "conv/bounded_swish f32[1,1,5,9,16] f32[21,1,1,1,16]! -> f32[1,1,5,9,21] | $ dup 0 MAX SIGMOID MUL",
    "conv/shifted_gate f32[1,1,5,9,16] f32[21,1,1,1,16]! -> f32[1,1,5,9,21] | $ dup 1 MIN 2 ADD MUL",
    "conv/crossed_gate f32[1,1,5,9,16] f32[21,1,1,1,16]! -> f32[1,1,5,9,21] | $ dup -1 MIN 0.5 MAX MUL -2 MUL",
    "conv/bounds f32[1,1,5,9,16] f32[21,1,1,1,16]! -> f32[1,1,5,9,21] | $ 1 MIN -1 MAX -0.5 MAX 2 MUL 1.5 MIN 1 MIN",
    "conv/depthwise_residuals f32[2,1,9,16,35] f32[35,1,3,3,1]! f32[2,1,9,16,35] f32[2,1,9,16,35]/40 -> f32[2,1,9,16,35]"
        " pad=1,1 | $ #2 ADD 0 MAX #3 MUL",
    "conv/depthwise_wide_pad f32[1,1,3,4,5] f32[5,1,3,3,1]! -> f32[1,1,7,17,5] stride=2,2 pad=5,9",
    "conv/wide_lines f32[2,1,3,2101,3]/5+1 f32[9,1,3,5,3]! -> f32[2,1,3,1052,9] stride=1,2 pad=1,3",
    "conv/beyond_the_border f32[3,1,4,5,2] f32[9,1,2,3,2]! -> f32[3,1,13,12,9] pad=5,-1",
    "conv/3x3_shuffle_fours f32[1,1,7,9,16] f32[48,1,3,3,16]! f32[7,9,3,1,1]@20134 -> f32[1,1,7,9,3,4,4]@0142536"
        " pad=1,1 | $ #2 ADD",
    "conv/divisors f32[1,1,5,7,8] f32[21,1,1,1,8]! f32[21]<1,2>! f32[5,7,21]<1,2> -> f32[1,1,5,7,21] | $ #2 DIV #3 DIV",
    "conv/3x3_strided f32[1,1,15,18,24] f32[40,1,3,3,24]! -> f32[1,1,8,9,40] stride=2,2 pad=1,1",
    "conv/3x3_dilated f32[1,1,14,15,16] f32[17,1,3,3,16]! -> f32[1,1,14,15,17] dilation=2,3 pad=2,3",
    "conv/1x1 f32[1,1,14,14,96] f32[24,1,1,1,96]! f32[24]! f32[14,14,24] -> f32[1,1,14,14,24] | $ #2 ADD #3 ADD 0 MAX",
    "conv/1x1_deep f32[2,1,3,5,1100] f32[70,1,1,1,1100]! f32[70]! -> f32[2,1,3,5,70] | $ #2 ADD 0 MAX 6 MIN",
    "conv/1x1_strided f32[1,1,13,14,33]/40+4 f32[65,1,1,1,33]! -> f32[1,1,7,7,65] stride=2,2",
    "conv/1x1_strided_deep f32[2,1,19,18,72]/80+8 f32[136,1,1,1,72]! -> f32[2,1,10,9,136] stride=2,2",
    "conv/17x17 f32[2,1,19,23,16]/21 f32[16,1,17,17,16]! f32[16]! -> f32[2,1,19,23,16] pad=8,8 | $ #2 ADD",
    "conv/3x9 f32[1,1,40,50,9] f32[21,1,3,9,9]! -> f32[1,1,38,44,21] pad=0,1",
    "conv/long_12 f32[1,1,1,1000,8] f32[9,1,1,12,8]! -> f32[1,1,1,999,9] pad=5",
    "conv/1x5_long f32[1,1,35,43,64] f32[24,1,1,5,64]! -> f32[1,1,35,43,24] pad=0,2",
    "conv/groups_wide_1x1 f32[1,1,7,11,80] f32[72,1,1,1,40]! -> f32[1,1,7,11,72]",
    "conv/1x1_padded f32[1,1,4,5,8] f32[8,1,1,1,8]! -> f32[1,1,6,7,8] pad=1,1",
    "conv/1x1_swish f32[1,1,1,1,40] f32[10,1,1,1,40]! f32[10]! -> f32[1,1,1,1,10] | $ #2 ADD dup SIGMOID MUL",
    "conv/1x1_hard_swish f32[1,1,5,9,16] f32[32,1,1,1,16]! -> f32[1,1,5,9,32] | $ dup 6 DIV 0.5 ADD 0 MAX 1 MIN MUL",
    "conv/7x7_stem f32[1,1,29,31,3] f32[32,1,7,7,3]@04123! f32[32]! -> f32[1,1,15,16,32] stride=2,2 pad=3,3"
        " | $ #2 ADD 0 MAX",
    "conv/5x5_grey f32[2,1,12,12,1] f32[6,1,5,5,1]! -> f32[2,1,12,12,6] pad=2,2",
    "conv/1x7 f32[1,1,6,17,12] f32[20,1,1,7,12]! -> f32[1,1,6,17,20] pad=0,3",
    "conv/patches f32[1,1,32,24,3] f32[40,1,8,8,3]! -> f32[1,1,4,3,40] stride=8,8",
    "conv/phase f32[1,1,6,7,16] f32[8,1,-2,-2,16]%4@41230! -> f32[1,1,7,8,8]/16+8 pad=1,1",
    "conv/line f32[2,1,1,130,10] f32[12,1,1,5,10]! -> f32[2,1,1,63,12] stride=2 dilation=2 pad=2",
    "conv/volume f32[2,5,6,7,6] f32[10,3,3,3,6]! -> f32[2,3,6,7,10] stride=2,1,1 pad=1,1,1",
    "conv/volume_of_3x3 f32[1,3,7,8,16] f32[16,1,3,3,16]! -> f32[1,3,7,8,16] pad=-1,1,1",
    "conv/groups f32[1,1,9,10,32] f32[48,1,3,3,16]! f32[48]! -> f32[1,1,9,10,48] pad=1,1 | $ #2 ADD",
    "conv/groups_odd f32[2,1,7,6,15] f32[21,1,2,3,5]! f32[7,3] -> f32[2,1,6,6,7,3] pad=0,1 | $ #2 MUL",
    "conv/groups_of_two f32[2,1,6,17,38] f32[38,1,3,3,2]! f32[38]! -> f32[2,1,6,17,38] pad=1,1 | $ #2 ADD 0 MAX",
    "conv/groups_of_four f32[1,1,9,15,44]/47+1 f32[44,1,3,3,4]@04123! -> f32[1,1,5,8,44] stride=2,2 pad=1,1",
    "conv/groups_of_eight f32[1,1,1,33,56] f32[56,1,1,3,8]! f32[1,1,1,31,56] -> f32[1,1,1,31,56] | $ #2 MUL",
    "conv/far_apart f32[2,1,23,31,50] f32[21,1,3,3,50]! f32[21]! -> f32[2,1,23,31,21] dilation=12,9 pad=12,9 | $ #2 ADD",
    "conv/groups_1x1 f32[1,1,5,7,32] f32[16,1,1,1,4]! -> f32[1,1,5,7,16]",
    "conv/depthwise f32[1,1,14,15,96] f32[96,1,3,3,1]! f32[96]! -> f32[1,1,14,15,96] pad=1,1 | $ #2 ADD 0 MAX 6 MIN",
    "conv/depthwise_strided f32[2,1,15,16,37]/41+2 f32[37,1,3,3,1]! -> f32[2,1,8,8,37]/39+1 stride=2,2 pad=1,1",
    "conv/depthwise_5x5 f32[1,1,9,20,24] f32[24,1,5,5,1]! f32[9,20,24] -> f32[1,1,9,20,24] pad=2,2 | $ #2 ADD TANH",
    "conv/depthwise_dilated f32[1,1,9,9,8] f32[8,1,3,3,1]! -> f32[1,1,5,9,8]@04123 dilation=1,4 pad=-1,4",
    "conv/depthwise_phases f32[2,1,5,29,35]/37 f32[35,1,3,3,1]! f32[2,1,5,29,35] -> f32[2,1,5,29,35] dilation=1,3 pad=1,3"
        " | $ #2 ADD 0 MAX",
    "conv/depthwise_phases_cropped f32[1,1,9,19,17] f32[17,1,5,5,1]! -> f32[1,1,9,9,17]@04123 dilation=2,2 pad=4,-2",
    "conv/shuffle_by_two f32[1,1,5,7,9] f32[80,1,1,1,9]! f32[1,1,5,7,20,2,2]@0125364 -> f32[1,1,5,7,20,2,2]@0125364 | $ #2 ADD",
    "conv/depthwise_tiny f32[1,1,2,1,20] f32[20,1,7,7,1]! -> f32[1,1,2,1,4,5]@012435 pad=3,3 | $",
    "conv/depthwise_volume f32[1,4,5,6,12] f32[12,3,3,3,1]! -> f32[1,4,5,6,12] pad=1,1,1",
    "conv/depthwise_multiplier f32[1,1,8,7,6] f32[18,1,3,3,1]! -> f32[1,1,8,7,18] pad=1,1",
    "conv/no_channels f32[1,1,4,5,0] f32[6,1,3,3,0] f32[6]! -> f32[1,1,4,5,6] pad=1,1 | $ #2 ADD",
    "conv/f64 f64[1,1,6,7,5] f64[4,1,3,3,5]! f64[4]! -> f64[1,1,6,7,4] pad=1,1 | $ #2 ADD",
    "conv/i32 i32[1,1,6,7,18]<-255,255> i32[17,1,3,3,18]<-255,255>! -> i32[1,1,6,7,17] pad=1,1",
    "conv/requantize i32[1,1,6,7,8] i32[8,1,3,3,1]! i32[8]! -> i8[1,1,6,7,8] pad=1,1"
        " | $ #2 ADD f32 0.0078125 MUL ROUND -128 MAX 127 MIN i8",

    "matmul/linear f32[1,1,50,96] f32[1,1,96,136]! f32[136]! -> f32[1,1,50,136] | $ #2 ADD",
    /* Single elements are most of their row's or column's norm, so that two of them would overflow 16 bits. */
    "matmul/shallow f32[1,1,43,4] f32[1,1,4,131]! -> f32[1,1,43,131]",
    "matmul/gelu_divided f32[1,1,7,9] f32[1,1,9,70]! f32[70] -> f32[1,1,7,70] | $ dup 1.4142135 DIV ERF 1 ADD MUL 0.5 MUL #2 ADD",
    "matmul/gelu_tanh f32[1,1,7,9]<-3,3> f32[1,1,9,70]! -> f32[1,1,7,70]"
        " | $ dup dup 3 POW 0.044715 MUL ADD 0.79788 MUL TANH 1 ADD 0.5 MUL MUL",
    "matmul/gelu_sigmoid f32[1,1,7,9]<-9,9> f32[1,1,9,21]! -> f32[1,1,7,21] | $ dup dup dup MUL 0.07 MUL 1.6 ADD MUL SIGMOID MUL",
    "matmul/gelu_shared f32[1,1,7,9] f32[1,1,9,21]! -> f32[1,1,7,21] | $ dup dup ERF 1 ADD MUL MAX",
    "matmul/not_gelu f32[1,1,7,9] f32[1,1,9,21]! -> f32[1,1,7,21] | $ dup ERF 2 ADD MUL",
    "matmul/gelu f32[1,2,19,64] f32[1,*2,64,72]@0132! f32[72]! -> f32[1,2,19,72]"
        " | $ #2 ADD dup 0.70710678 MUL ERF 1 ADD MUL 0.5 MUL",
    "matmul/classifier f32[1,1,1,1280] f32[1,1,1280,101]@0132! f32[101]! -> f32[1,1,1,101] | $ #2 ADD",
    "matmul/deep f32[1,1,14,2051] f32[1,1,2051,35]! f32[14,35] -> f32[1,1,14,35] | $ #2 ADD",
    "matmul/to_vector f32[1,1,70,130]! f32[1,1,130,1] -> f32[1,1,70,1]",
    "matmul/dot f32[1,1,1,70001] f32[1,1,70001,1] f32[1]! -> f32[1,1,1,1] | $ #2 ADD",
    "matmul/dots i64[2,3,1,301]@3012 i64[*2,3,301,2]! -> i64[2,3,1,2]",
    "matmul/large f32[1,2,139,200] f32[1,2,200,150]! f32[150]! -> f32[1,2,139,150] | $ #2 ADD",
    "matmul/many_tiles f32[1,1,397,72]/88+8 f32[1,1,72,260]! f32[397,260] -> f32[1,1,397,260] | $ #2 ADD",
    "matmul/one_deep_tile f32[1,1,41,712] f32[1,1,712,56]! f32[56]! -> f32[1,1,41,56] | $ #2 ADD",
    "matmul/outer f32[1,1,33,1] f32[1,1,1,47] -> f32[1,1,33,47]",
    "matmul/heads f32[2,3,17,16]@0213 f32[2,3,16,17]@0312 -> f32[2,3,17,17]@0213 | $ 0.25 MUL",
    "matmul/broadcast f32[*2,3,9,20] f32[2,*3,20,11]! -> f32[2,3,9,11]",
    "matmul/transposed f32[1,1,37,29]@0132 f32[1,1,29,41]@0132 -> f32[1,1,37,41]@0132",
    "matmul/slices f32[1,2,13,21]/30+3 f32[1,2,21,18]/19+1! -> f32[1,2,13,18]/23+5",
    "matmul/strided f32[1,1,-9,14]%2 f32[1,1,-14,10]%3 -> f32[1,1,9,10]%2",
    "matmul/split f32[1,2,10,32] f32[1,*2,32,48]! f32[3,2,8]! -> f32[1,2,10,3,2,8]@031425 | $ #2 ADD",
    "matmul/unusual f32[1,1,12,9] f32[1,1,9,21]! f32[12,1] f32[12,21]@10 -> u8[1,1,12,21]"
        " | $ #2 MUL #3 SUB ABS 40 MUL 255 MIN u8",
    "matmul/doubles f64[2,1,53,29]@0132 f64[*2,1,29,37]@0132! f64[37]! -> f64[2,1,53,37]/40+1 | $ #2 ADD",
    "matmul/integers i32[1,2,49,11]%2 i32[1,2,11,35] -> i32[1,2,49,5,7]@01243 | $",
    "matmul/empty_sum f32[1,1,5,0] f32[1,1,0,19] f32[19]! -> f32[1,1,5,19] | $ #2 ADD",

    "attention/heads f32[2,3,37,32]@0213 f32[2,3,37,32]@0213 f32[2,3,37,32]@0213 -> f32[2,3,37,32]@0213 scale=0.18",
    "attention/window_30 f32[2,3,64,30]@0213 f32[2,3,64,30]@0213+90 f32[2,3,64,30]@0213+2 f32[*2,3,64,64]!"
        " -> f32[2,3,64,30]@0213 scale=0.18",
    "attention/window_10 f32[3,2,49,10]@0213 f32[3,2,49,10]@0213 f32[3,2,49,10]@0213 f32[3,2,49,49]:masked"
        " -> f32[3,2,49,10]@0213 scale=0.3",
    "attention/odd f32[1,2,5,13]/15+1 f32[1,2,131,13] f32[1,2,131,7] -> f32[1,2,5,7]/9+2 scale=1",
    "attention/one_query f32[1,4,1,64] f32[1,*4,300,64] f32[1,*4,300,64] -> f32[1,4,1,64] scale=0.125",
    "attention/long_cache f32[1,1,3,8] f32[1,1,601,8] f32[1,1,601,37] f32[1,1,3,601]:masked -> f32[1,1,3,37] scale=9",
    "attention/blank_rows f32[1,1,16,4] f32[1,1,130,4] f32[1,1,130,4] f32[1,1,16,*130]:masked -> f32[1,1,16,4] scale=1"
        " zero_nan",
    "attention/grouped f32[2,20,1,24] f32[2,*20,77,24] f32[2,*20,77,9] f32[2,20,1,77]:masked! -> f32[2,20,1,9] scale=1",
    "attention/few f32[1,2,3,70] f32[1,2,131,70]/72 f32[1,2,131,67] f32[1,2,3,131]:masked -> f32[1,2,3,67] scale=0.1",
    "attention/few_across f32[1,2,2,19] f32[1,2,83,19]@0132 f32[1,2,83,5]@0132 -> f32[1,2,2,5]@0132 scale=0.3",
    "attention/few_zeroed f32[9,4,2,8] f32[9,4,3,8] f32[9,4,3,8] f32[9,4,2,3]:masked -> f32[9,4,2,8] scale=1 zero_nan",
    "attention/padded_keys f32[9,2,67,8] f32[9,2,6,8] f32[9,2,6,8] f32[9,*2,*67,6]:masked -> f32[9,2,67,8] scale=1",
    "attention/fetched f32[1,5,70,48]@0213 f32[1,5,139,48]@0213 f32[1,5,139,9]@0213 f32[1,*5,70,139]:masked"
        " -> f32[1,5,70,9]@0213 scale=0.2",
    "attention/one_key f32[1,1,70,8] f32[1,1,1,8]! f32[1,1,1,80]! -> f32[1,1,70,80] scale=1",
    "attention/wide f32[1,1,9,160] f32[1,1,20,160] f32[1,1,20,160] -> f32[1,1,9,160] scale=0.1",
    "attention/transposed f32[1,2,18,16]@0132 f32[1,2,21,16]@0132 f32[1,2,21,24]@0132 -> f32[1,2,18,24]@0132 scale=0.3",
    "attention/large_scores f32[1,1,9,16] f32[1,1,70,16] f32[1,1,70,16] -> f32[1,1,9,16] scale=30",
    "attention/masked f32[2,2,19,16] f32[2,2,150,16] f32[2,2,150,16] f32[2,*2,19,150]:masked -> f32[2,2,19,16] scale=1",
    "attention/empty_rows f32[1,1,40,8] f32[1,1,2,8] f32[1,1,2,8] f32[1,1,40,2]:masked! -> f32[1,1,40,8] scale=1",
    "attention/long f32[1,2,141,72] f32[1,2,197,72] f32[1,2,197,128] f32[1,*2,*141,197] -> f32[1,2,141,128] scale=0.12",
    "attention/zeroed_rows f32[1,1,40,16] f32[1,1,2,16] f32[1,1,2,16] f32[1,1,40,2]:masked -> f32[1,1,40,16] scale=1"
        " zero_nan",
    "attention/selected f32[1,3,37,16] f32[1,3,7,16]:nan f32[1,3,7,16] f32[1,*3,37,7]:masked -> f32[1,3,37,16] scale=1"
        " selects",
    "attention/few_selected f32[9,2,2,16] f32[9,2,5,16]:nan f32[9,2,5,8] f32[9,2,2,5]:masked -> f32[9,2,2,8] scale=1"
        " selects",
    "attention/f64 f64[1,2,5,6] f64[1,2,7,6] f64[1,2,7,4] f64[1,*2,*5,7] -> f64[1,2,5,4] scale=0.4",

    "call/int4_token f32[1,320] u8[37,160]!<0,255> f32[37,10]! -> f32[1,37]",
    "call/int4_prompt f32[19,48]+1 u8[13,24]!<0,255> f32[13,3]! u8[13,3]!<0,15> -> f32[19,13]/16+2",
    "call/int8 f32[5,384] u8[70,384]+8<0,255> f32[70,3]<-0.01,0.01> f32[70,3]<100,150> -> f32[5,70]",
};
/* NOLINTEND(bugprone-suspicious-missing-comma) */
/* clang-format on */

static char generated[768][200];
static size_t generated_count;

KILN_PRINTF(1, 2) static void add(const char *format, ...) {
    assert_true(generated_count < KILN_COUNT(generated));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(generated[generated_count++], sizeof generated[0], format, arguments);
    va_end(arguments);
}

/* Each function, on each pair of special values. */
static void add_functions(const char *t, kiln_type type) {
    for (int op = KILN_OP_CAST + 1; op < KILN_OP_SELECT; op++) {
        if (!kiln_scalar_formula(op, type)) continue;
        const char *f = kiln_scalar_name(op);
        if (kiln_scalar_arity(op) == 2) {
            add("map/%s_%s %s[29,1]:special %s[29]:special -> %s[29,29] | #0 #1 %s", f, t, t, t,
                op >= KILN_OP_LESS ? "bool" : t, f);
            continue;
        }
        add("map/%s_%s %s[29]:special -> %s[29] | #0 %s", f, t, t, t, f);
        const int bound = op == KILN_OP_ASIN || op == KILN_OP_ACOS || op == KILN_OP_TAN ? 1 : 12;
        if (type == KILN_F32) add("map/%s_sweep f32[2001]<-%d,%d> -> f32[2001] | #0 %s", f, bound, bound, f);
    }
    add("map/SELECT_%s bool[29,29] %s[29,1]:special %s[29]:special -> %s[29,29] | #0 #1 #2 SELECT", t, t, t, t);
}

static void add_numbers(const char *t, kiln_type type) {
    static const char *const kinds[] = {"sum", "product", "max", "min", "argmax", "argmin"};
    for (int k = 0; k < (int)KILN_COUNT(kinds); k++) {
        const char *kind = kinds[k], *result = k < 4 ? t : "i32";
        const char *range = kiln_type_is_float(type) && k == 1 ? "<0.8,1.25>" : k == 1 ? "<1,3>" : "";
        add("reduce/%s_%s %s[7,45]%s -> %s[7] %s", kind, t, t, range, result, kind);
        if (type == KILN_F32) add("reduce/%s_columns f32[35,21]@10%s -> %s[35] %s", kind, range, result, kind);
        if (k < 2) add("scan/%s_%s %s[5,45]%s -> %s[5,45] %s", kind, t, t, range, t, kind);
        if (k < 4)
            add("scatter/%s_%s %s[20,6]%s i32[20,6] -> %s[*20,6] %s stride=6 limit=7", kind, t, t, range, t, kind);
    }
    add("sort/%s %s[3,58]:special -> i32[3,58]", t, t);
    add("matmul/%s %s[1,2,7,19] %s[1,2,19,9]! -> %s[1,2,7,9]", t, t, t, t);
}

/* A float is cast to an integer type only where that holds it. */
static void add_storage_types(void) {
    static const char *const types[] = {"f32", "f64", "f16", "bf16", "i8",  "i16", "i32",
                                        "i64", "u8",  "u16", "u32",  "u64", "bool"};
    for (int a = 0; a < (int)KILN_COUNT(types); a++) {
        const char *t = types[a];
        for (int b = 0; b < (int)KILN_COUNT(types); b++) {
            const char *values = a >= 4 || b < 4 || b == 12 ? ":special" : b < 8 ? "<-120,120>" : "<0,250>";
            add("map/cast_%s_%s %s[58]%s -> %s[58]+1 | #0 %s", t, types[b], t, values, types[b], types[b]);
        }
        add("gather/%s %s[*9,7]:special i32[9,*7] -> %s[9,7]+1 stride=7 limit=5", t, t, t);
        add("scatter/%s %s[9,7]:special i32[9,*7] -> %s[*9,7]+1 stride=7 limit=12", t, t, t);
    }
}

/* Sizes below, at and above the usual tiles. */
static void add_sizes(void) {
    static const int sizes[] = {1, 2, 5, 7, 8, 12, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129};
    const int count = (int)KILN_COUNT(sizes);
    for (int i = 0; i < count; i++) {
        const int m = sizes[i], n = sizes[(i * 5 + 3) % count], k = sizes[(i * 7 + 6) % count];
        const int h = i % 7 + 1 + i / 4, w = (i * 3) % 14 + 1;
        add("matmul/%dx%dx%d f32[1,1,%d,%d] f32[1,1,%d,%d]! -> f32[1,1,%d,%d]", m, k, n, m, k, k, n, m, n);
        add("conv/3x3_%dx%d_%d_to_%d f32[1,1,%d,%d,%d] f32[%d,1,3,3,%d]! f32[%d]! -> f32[1,1,%d,%d,%d] pad=1,1"
            " | $ #2 ADD",
            h, w, k, n, h, w, k, n, k, n, h, w, n);
        add("conv/depthwise_%dx%d_%d f32[1,1,%d,%d,%d] f32[%d,1,3,3,1]! -> f32[1,1,%d,%d,%d] pad=1,1", h, w, m, h, w, m,
            m, h, w, m);
    }
}

static void generate(void) {
    static const char *const names[] = {"f32", "f64", "i32", "u32", "i64", "u64"};
    static const kiln_type types[] = {KILN_F32, KILN_F64, KILN_I32, KILN_U32, KILN_I64, KILN_U64};
    static const char *const norms[] = {"softmax", "log_softmax", "standardize", "rms"};
    for (size_t i = 0; i < KILN_COUNT(types); i++) {
        add_functions(names[i], types[i]);
        add_numbers(names[i], types[i]);
    }
    for (size_t i = 0; i < KILN_COUNT(norms); i++) {
        add("normalize/%s f32[3,5,131]/140+3<-4,4> -> f32[3,5,131]/133+1 %s", norms[i], norms[i]);
        add("normalize/%s_columns f32[2,37,21]@021<-4,4> -> f32[2,37,21]@021 %s", norms[i], norms[i]);
        add("normalize/%s_f64 f64[4,19]<-4,4> -> f64[4,19] %s", norms[i], norms[i]);
    }
    add_storage_types();
    add_sizes();
}

size_t test_row_count(void) {
    if (!generated_count) generate();
    return KILN_COUNT(written) + generated_count;
}

const char *test_row(size_t index) {
    assert_true(index < test_row_count());
    return index < KILN_COUNT(written) ? written[index] : generated[index - KILN_COUNT(written)];
}
