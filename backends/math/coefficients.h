// Written by scripts/fit_coefficients.py. Change that, not this.
#pragma once

#include <spool/backends/math/lane.h>

namespace spool::detail::math {

template <class T>
inline constexpr T kLn2High = T(sizeof(T) == 4 ? 0.693145751953125 : 0.6931471805598903);
template <class T>
inline constexpr T kLn2Low = T(sizeof(T) == 4 ? 1.428606765330187e-06 : 5.497923018708371e-14);
template <class T>
inline constexpr T kLn2 = T(sizeof(T) == 4 ? 0.6931471824645996 : 0.6931471805599453);
template <class T>
inline constexpr T kLog2E = T(sizeof(T) == 4 ? 1.4426950216293335 : 1.4426950408889634);
template <class T>
inline constexpr T kTwoThirdsHigh = T(sizeof(T) == 4 ? 0.6666666865348816 : 0.6666666666666666);
template <class T>
inline constexpr T kTwoThirdsLow = T(sizeof(T) == 4 ? -1.9868215517249155e-08 : 3.700743415417188e-17);
template <class T>
inline constexpr T kPiHigh = T(sizeof(T) == 4 ? 3.1415927410125732 : 3.141592653589793);
template <class T>
inline constexpr T kPiLow = T(sizeof(T) == 4 ? -8.742277657347586e-08 : 1.2246467991473532e-16);
template <class T>
inline constexpr T kHalfPi1 = T(sizeof(T) == 4 ? 1.57080078125 : 1.5707963276654482);
template <class T>
inline constexpr T kHalfPi2 = T(sizeof(T) == 4 ? -4.453584551811218e-06 : -8.705515692000731e-10);
template <class T>
inline constexpr T kHalfPi3 = T(sizeof(T) == 4 ? -8.706138032721356e-10 : -3.503434396954818e-19);
template <class T>
inline constexpr T kHalfPi4 = T(sizeof(T) == 4 ? 6.223371969669989e-14 : -1.1351118607522202e-28);
template <class T>
inline constexpr T kStirlingOffset = T(sizeof(T) == 4 ? 0.418938547372818 : 0.4189385332046727);
template <class T>
inline constexpr T kDigammaRootHigh = T(sizeof(T) == 4 ? 1.4616321325302124 : 1.4616321449683622);
template <class T>
inline constexpr T kDigammaRootLow = T(sizeof(T) == 4 ? 1.243815006546356e-08 : 9.549995429965697e-17);
template <class T>
inline constexpr T kLgammaSplit = T(4.0);
template <class T>
inline constexpr T kLgammaCentre = T(1.4375);

/// (exp(r) - 1 - r) / r^2
template <Real L>
SPOOL_INLINE L exp_rest(L x) {
  if constexpr (kIsSingle<L>) {
    return polynomial(x, 0.5, 0.1666666716337204, 0.04166645556688309, 0.008333306759595871, 0.00139345892239362,
                      0.00019894643628504127);
  } else {
    return polynomial(x, 0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333325513, 0.001388888888888018,
                      0.00019841269876973576, 2.480158733523827e-05, 2.755725269781685e-06, 2.755726316662329e-07,
                      2.510633005456686e-08, 2.091857884692903e-09);
  }
}

/// (2 atanh(s) - 2s) / s^3, of s^2
template <Real L>
SPOOL_INLINE L atanh_rest(L x) {
  if constexpr (kIsSingle<L>) {
    return polynomial(x, 0.6666668653488159, 0.3998878002166748, 0.29579949378967285);
  } else {
    return polynomial(x, 0.666666666666667, 0.39999999999899505, 0.28571428625975487, 0.2222221113479508,
                      0.18182889125261723, 0.15331721600556042, 0.14616449685043406);
  }
}

/// (2 atanh(s) - 2s - 2s^3/3) / s^5, of s^2
template <Real L>
SPOOL_INLINE L atanh_fine_rest(L x) {
  if constexpr (kIsSingle<L>) {
    return polynomial(x, 0.4000000059604645, 0.2857153117656708, 0.22204765677452087, 0.19120357930660248);
  } else {
    return polynomial(x, 0.4, 0.28571428571429364, 0.22222222221656232, 0.18181818335314404, 0.15384594970895457,
                      0.13334804238225345, 0.11706248540922386, 0.11723051028097753);
  }
}

/// (sin(r) - r) / r^3, of r^2
template <Real L>
SPOOL_INLINE L sin_rest(L x) {
  if constexpr (kIsSingle<L>) {
    return polynomial(x, -0.166666641831398, 0.008332724682986736, -0.00019582831009756774);
  } else {
    return polynomial(x, -0.16666666666666666, 0.0083333333333307, -0.00019841269836385435, 2.7557315910939e-06,
                      -2.5051092308431318e-08, 1.5915309183057952e-10);
  }
}

/// (cos(r) - 1 + r^2/2) / r^4, of r^2
template <Real L>
SPOOL_INLINE L cos_rest(L x) {
  if constexpr (kIsSingle<L>) {
    return polynomial(x, 0.0416666641831398, -0.0013888279208913445, 2.4542870960431173e-05);
  } else {
    return polynomial(x, 0.041666666666666664, -0.0013888888888887241, 2.480158729853226e-05, -2.7557317151858866e-07,
                      2.0876121534608454e-09, -1.1380868171449914e-11);
  }
}

/// (atan(u) - u) / u^3, of u^2
template <Real L>
SPOOL_INLINE L atan_rest(L x) {
  if constexpr (kIsSingle<L>) {
    return polynomial(x, -0.3333333432674408, 0.19999875128269196, -0.14279800653457642, 0.11006880551576614,
                      -0.0823550596833229, 0.042256858199834824);
  } else {
    return polynomial(x, -0.33333333333333326, 0.199999999999916, -0.14285714284106285, 0.11111110990139533,
                      -0.09090904370311348, 0.07692198451257941, -0.06665052856794013, 0.058664967492257074,
                      -0.05157516225552972, 0.04283578705573422, -0.02895352123252625, 0.011152908092096216);
  }
}

/// (sin(pi a) / pi - a) / a^3, of a^2
template <Real L>
SPOOL_INLINE L sinpi_rest(L x) {
  if constexpr (kIsSingle<L>) {
    return polynomial(x, -1.644934058189392, 0.81174236536026, -0.19075006246566772, 0.02612805925309658,
                      -0.0022550628054887056);
  } else {
    return polynomial(x, -1.6449340668482264, 0.8117424252833519, -0.19075182412194128, 0.026147847813078808,
                      -0.0023460809634923995, 0.00014842817816693618, -6.972960555564221e-06, 2.459180384815939e-07);
  }
}

/// lgamma(x) / (x - 1)(x - 2), of (x - kLgammaCentre) / (x + kLgammaCentre)
template <Real L>
SPOOL_INLINE L lgamma_core(L x) {
  if constexpr (kIsSingle<L>) {
    return polynomial(x, 0.49250510334968567, -0.44334760308265686, 0.12863315641880035, -0.15261264145374298,
                      0.08550576120615005, -0.09395618736743927, 0.06541719287633896, -0.07034588605165482,
                      0.03971444070339203, -0.03868228569626808, 0.08088819682598114, -0.08936665952205658);
  } else {
    return polynomial(x, 0.4925051009992032, -0.4433476333972612, 0.12863155475015514, -0.15260889760280905,
                      0.08558556525034093, -0.09409705398497058, 0.06398567340068508, -0.06821148514234743,
                      0.05101367372071883, -0.05353274050963498, 0.042392875468899666, -0.044063565325286616,
                      0.03626945782861196, -0.03747446153032454, 0.03153310321267899, -0.032273262891297165,
                      0.029278130025757063, -0.030990153693913124, 0.01863792236773762, -0.014555602580763098,
                      0.04789051745974919, -0.06180119385112917, -0.0366721635025035, 0.058967036980947934,
                      0.08822805135623395, -0.10553426216676441);
  }
}

/// x times the remainder of Stirling's formula, of 1/x^2
template <Real L>
SPOOL_INLINE L lgamma_rest(L x) {
  if constexpr (kIsSingle<L>) {
    return polynomial(x, 0.0833333283662796, -0.0027766148559749126, 0.0007427214295603335);
  } else {
    return polynomial(x, 0.08333333333333331, -0.0027777777777176055, 0.0007936507676291937, -0.0005952337085914222,
                      0.0008413741438815142, -0.0018988790775843355, 0.005842830219816524, -0.018529842349409912,
                      0.03686739114470535);
  }
}

/// x (digamma(x) - log(1 + d/2)) / d - kLn2, where d = x - root
template <Real L>
SPOOL_INLINE Ratio<L> digamma_rest(L x) {
  if constexpr (kIsSingle<L>) {
    return {polynomial(x, -0.00898051355034113, -0.07328822463750839, -0.08848819136619568, -0.03453268110752106,
                       3.2004729422219214e-10),
            polynomial(x, 1.0, 4.277169227600098, 6.775373458862305, 4.844398498535156, 1.368064284324646)};
  } else {
    return {
        polynomial(x, -0.008980508772875751, -0.1102715444466556, -0.4471663335770725, -0.9070140076932347,
                   -1.0796493251683883, -0.8128284100936911, -0.39738265442510123, -0.12430555945765141,
                   -0.023069300386528335, -0.001996210684764877, 1.971397136896811e-18),
        polynomial(x, 1.0, 8.395299522157298, 30.72261178411962, 64.71915938289, 87.25921188192217, 79.0984592632643,
                   49.153405024572585, 20.85418426758774, 5.844475231854095, 0.9913015603615607, 0.07908398661006166)};
  }
}

/// 1 / trigamma(x + 1) - x - 1/2
template <Real L>
SPOOL_INLINE Ratio<L> trigamma_rest(L x) {
  if constexpr (kIsSingle<L>) {
    return {polynomial(x, 0.1079270988702774, 0.14520663022994995, 0.07585711777210236, 0.014984066598117352,
                       1.3582178937099343e-08),
            polynomial(x, 1.0, 2.378507137298584, 2.246800661087036, 1.000048279762268, 0.17981715500354767)};
  } else {
    return {polynomial(x, 0.10792710185402662, 0.2535409309423482, 0.26996946360704405, 0.1669886438331682,
                       0.06450594772924914, 0.01555578432712591, 0.002175028242021379, 0.00013694625953580532,
                       1.4703864710632845e-17),
            polynomial(x, 1.0, 3.382280228140948, 5.082337555052074, 4.421132874536871, 2.4370539650561933,
                       0.8741470506835048, 0.20015780957568488, 0.026922016457622214, 0.0016433551144742454)};
  }
}

}  // namespace spool::detail::math
