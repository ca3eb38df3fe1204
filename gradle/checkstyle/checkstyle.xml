<?xml version="1.0"?>
<!DOCTYPE module PUBLIC "-//Checkstyle//DTD Checkstyle Configuration 1.3//EN"
    "https://checkstyle.org/dtds/configuration_1_3.dtd">
<!-- Layout is google-java-format's job. These are the rules that it cannot apply. -->
<module name="Checker">
  <module name="FileLength">
    <property name="max" value="500"/>
  </module>
  <module name="SuppressionSingleFilter">
    <property name="checks" value="MissingJavadocType"/>
    <property name="files" value="[\\/]src[\\/]\w*[tT]est\w*[\\/]"/>
  </module>
  <module name="TreeWalker">
    <module name="AvoidStarImport"/>
    <module name="ConstantName"/>
    <module name="EmptyCatchBlock"/>
    <module name="EqualsHashCode"/>
    <module name="FallThrough"/>
    <module name="LocalVariableName"/>
    <module name="MemberName"/>
    <module name="MethodName"/>
    <module name="MissingJavadocType"/>
    <module name="ModifierOrder"/>
    <module name="MultipleVariableDeclarations"/>
    <module name="NeedBraces"/>
    <module name="OneTopLevelClass"/>
    <module name="ParameterName"/>
    <module name="SimplifyBooleanExpression"/>
    <module name="StringLiteralEquality"/>
    <module name="TypeName"/>
    <module name="UnusedImports"/>
    <module name="UnusedLocalVariable"/>
    <module name="UpperEll"/>
  </module>
</module>
