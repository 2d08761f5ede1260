/* Each architecture's forward function. It calls ck_input(), and returns the enlarged picture. */
#pragma once

#include "checkpoint/layers.h"

ck_value ck_compact(ck_module root);
ck_value ck_dat(ck_module root);
ck_value ck_esrgan(ck_module root);
ck_value ck_hat(ck_module root);
ck_value ck_omnisr(ck_module root);
ck_value ck_plksr(ck_module root);
ck_value ck_span(ck_module root);
ck_value ck_swinir(ck_module root);
